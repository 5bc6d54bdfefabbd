#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "headscope/attention.h"

namespace headscope {

/// Reads any form of mask as rows of additive fp32 bias, with -infinity for an excluded key.
class MaskRows {
 public:
  explicit MaskRows(const AttentionInput& input);

  [[nodiscard]] bool active() const { return mask_.has_value() || varies_by_query(); }
  [[nodiscard]] bool varies_by_query() const {
    return causal_ || varies_along(2) || !terms_.empty();
  }

  /// Fills `bias` for the keys from `first_key` on. `query` counts from the start of q.
  void read(int64_t batch, int head, int64_t query, int64_t first_key, std::span<float> bias) const;

 private:
  [[nodiscard]] bool varies_along(int axis) const { return mask_ && mask_->strides[axis] != 0; }

  std::optional<TensorView> mask_;
  std::span<const int32_t> row_of_query_;
  std::vector<BiasTerm> terms_;
  bool causal_;
  int64_t query_offset_;
};

/// The terms for rows [first_row, first_row + rows), and perhaps one head, as a call of those alone
/// numbers them.
[[nodiscard]] std::vector<BiasTerm> narrow_terms(const std::vector<BiasTerm>& terms,
                                                 int64_t first_row, int64_t rows,
                                                 std::optional<int> head = {});

}  // namespace headscope
