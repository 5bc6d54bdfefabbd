#pragma once

#include <map>
#include <set>
#include <string>
#include <tuple>

#include "headscope/recorder.h"

namespace headscope {

/// Holds the columns that a user records for a call, until the call's requests take them.
class OwnColumns {
 public:
  /// Drops what no request took, and counts the columns of the forward's segments.
  void begin_forward(const Stage& stage);

  /// Keeps a copy, with NaN in place of infinity. Returns whether there was any.
  bool add(const CallShape& call, const std::string& name, const Tensor& values);

  [[nodiscard]] std::map<std::string, Tensor> take(const CallShape& call);

 private:
  /// A call's stream, block, rows and heads, and whether it is NAG's.
  using Key = std::tuple<Stream, int, int64_t, int64_t, int, int, bool>;

  [[nodiscard]] static Key key_of(const CallShape& call);
  void count(const std::string& name);

  std::map<Key, std::map<std::string, Tensor>> waiting_;
  std::set<std::string> names_;  ///< Of all the run's columns.
};

/// Gives the record of one of the request's rows the request's columns, for the record's heads.
void store_own_columns(const Request& request, int64_t batch, Record& record);

}  // namespace headscope
