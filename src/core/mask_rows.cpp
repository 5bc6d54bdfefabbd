#include "core/mask_rows.h"

#include <algorithm>

#include "core/convert.h"
#include "core/numbers.h"

namespace headscope {

MaskRows::MaskRows(const AttentionInput& input)
    : mask_(input.broadcast_mask()),
      row_of_query_(input.mask_row_of_query),
      terms_(input.bias),
      causal_(input.causal),
      query_offset_(input.query_offset.value_or(0)) {}

void MaskRows::read(int64_t batch, int head, int64_t query, int64_t first_key,
                    std::span<float> bias) const {
  if (mask_) {
    const int64_t row = row_of_query_.empty() ? query : row_of_query_[query];
    load_floats(mask_->address({batch, head, row, first_key}), mask_->dtype, mask_->strides[3],
                bias);
    if (mask_->dtype == DType::kBool) {
      for (float& value : bias) {
        value = value == 0.0F ? -kInfinity : 0.0F;
      }
    }
  } else {
    std::fill(bias.begin(), bias.end(), 0.0F);
  }
  for (const BiasTerm& term : terms_) {
    if (term.row != batch || !contains(term.heads, head)) continue;
    const float own = term.queries.values<const float>()[query];
    if (own == 0) continue;
    const float* keys = term.keys.values<const float>().data() + first_key;
    for (size_t key = 0; key < bias.size(); ++key) {
      bias[key] += keys[key] == 0 ? 0 : own * keys[key];
    }
  }
  if (causal_) {
    const int64_t visible = query_offset_ + query + 1 - first_key;
    std::fill(bias.begin() + std::clamp<int64_t>(visible, 0, std::ssize(bias)), bias.end(),
              -kInfinity);
  }
}

std::vector<BiasTerm> narrow_terms(const std::vector<BiasTerm>& terms, int64_t first_row,
                                   int64_t rows, std::optional<int> head) {
  std::vector<BiasTerm> own;
  for (BiasTerm term : terms) {
    term.row -= first_row;
    if (term.row < 0 || term.row >= rows || (head && !contains(term.heads, *head))) continue;
    if (head) term.heads = {0};
    own.push_back(std::move(term));
  }
  return own;
}

}  // namespace headscope
