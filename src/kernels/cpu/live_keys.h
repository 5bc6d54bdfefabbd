// Finds the keys that a mask leaves to a panel, so that the others need not be computed.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "kernels/cpu/block.h"

namespace headscope::cpu {

/// For each key, the highest and the lowest bias among some mask rows, in base 2.
class BiasBounds {
 public:
  explicit BiasBounds(int64_t keys) : highest_(keys), lowest_(keys) {}

  void clear();

  /// `row` is as the mask has it, and its maximum, `row_max`, is taken off it.
  void add(std::span<const float> row, float row_max);

  [[nodiscard]] std::span<const float> highest() const { return highest_; }
  [[nodiscard]] std::span<const float> lowest() const { return lowest_; }

 private:
  std::vector<float> highest_;
  std::vector<float> lowest_;
};

/// The smallest run of whole register tiles in `chunk` that holds every key whose highest bias is
/// not negligible. No score is larger in size than `score_bound`.
[[nodiscard]] LiveKeys live_keys_of(int64_t chunk, std::span<const float> highest,
                                    std::span<const float> lowest, float score_bound,
                                    int64_t tile_rows);

}  // namespace headscope::cpu
