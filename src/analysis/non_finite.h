#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <tuple>

#include "headscope/run.h"
#include "headscope/selectors.h"

namespace headscope {

/// The heads of a run whose attention is NaN, and where. Every attention has an entropy, so NaN
/// there tells such a head from one that a metric merely does not apply to.
class NanHeads {
 public:
  explicit NanHeads(const Run& run) : run_(&run) {}

  /// Of all its records.
  [[nodiscard]] static NanHeads in(const Run& run);

  /// Takes note of a head with this entropy at a site. Returns whether it is one of them.
  bool check(const Site& site, int head, float entropy);

  [[nodiscard]] bool empty() const { return heads_.empty(); }
  [[nodiscard]] bool contains(int block, int head) const;

  /// Such as "3 heads are NaN in self block 1-2 at step 4-7 of stage 0, pass cond, from ...".
  [[nodiscard]] std::string describe() const;

  /// For a result that has other heads.
  [[nodiscard]] std::string note() const;

  /// For one that has none.
  [[noreturn]] void fail_as_nothing_is_left() const;

 private:
  struct Extent {
    std::set<Stream> streams;
    std::set<Pass> passes;
    std::set<int> blocks;
    std::set<int> steps;
  };

  const Run* run_;
  std::optional<bool> is_import_;
  std::set<std::tuple<int, int, Stream>> heads_;  ///< By block and head.
  std::map<int, Extent> stages_;
  std::optional<Site> first_;
};

}  // namespace headscope
