#pragma once

#include <set>
#include <string>
#include <tuple>

#include "headscope/recorder.h"

/// Refuses, as soon as it shows, what a run's file could not hold; see store/limits.h.
namespace headscope {

/// `info` is the run's description, as JSON.
void check_description(const std::string& info);

void check_grids(const Stage& stage);

/// A file has tensors for each name and shape of array, so calls of ever new sizes can fill it.
class TensorCount {
 public:
  /// Throws, and counts nothing, if the request's records would not fit.
  void add(const Request& request);

 private:
  using Kind = std::tuple<std::string, int64_t, int64_t, int64_t>;  ///< A name and a shape.

  std::set<Kind> kinds_;
};

}  // namespace headscope
