// Some models write padding as a mask of [queries, keys] whose rows are all alike, or empty.
#include "kernels/sparse/key_mask.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "core/mask_rows.h"
#include "core/numbers.h"
#include "kernels/cpu/block.h"
#include "kernels/row_columns.h"

namespace headscope::sparse {
namespace {

bool excludes_all(std::span<const float> bias) {
  return std::ranges::all_of(bias, [](float value) { return value == -kInfinity; });
}

/// By their bytes, which is many times quicker than reading them as biases.
bool are_stored_alike(const AttentionInput& input, const TensorView& mask, int64_t batch, int head,
                      int64_t one, int64_t other) {
  if (!input.mask_row_of_query.empty()) {
    return input.mask_row_of_query[one] == input.mask_row_of_query[other];
  }
  return mask.strides[3] == 1 &&
         std::memcmp(mask.address({batch, head, one}), mask.address({batch, head, other}),
                     input.keys() * size_of(mask.dtype)) == 0;
}

}  // namespace

std::optional<KeyMask> key_mask_of(const AttentionInput& input, int64_t batch, int head) {
  KeyMask found{std::vector<float>(input.keys()), std::vector<bool>(input.queries())};
  const std::optional<TensorView> mask = input.broadcast_mask();
  if (!mask) return found;

  const MaskRows rows(input);
  std::vector<float> row(input.keys());
  std::optional<int64_t> first_live;
  for (int64_t query = 0; query < (rows.varies_by_query() ? input.queries() : 1); ++query) {
    if (first_live && are_stored_alike(input, *mask, batch, head, *first_live, query)) continue;
    rows.read(batch, head, query, 0, row);
    found.is_dead[query] = excludes_all(row);
    if (found.is_dead[query]) continue;
    if (first_live && row != found.bias) return std::nullopt;
    first_live = first_live.value_or(query);
    found.bias = row;
  }
  const auto is_usable = [](float value) { return value < kInfinity; };  // And not NaN.
  if (!first_live) return KeyMask{found.bias, std::vector<bool>(input.queries(), true)};
  if (!std::ranges::all_of(found.bias, is_usable)) return std::nullopt;
  const float highest = std::ranges::max(found.bias);
  if (std::abs(highest) >= kAbsorbingBias) return std::nullopt;
  for (float& value : found.bias) {
    value = (value - highest) * cpu::kLog2E;
  }
  return found;
}

}  // namespace headscope::sparse
