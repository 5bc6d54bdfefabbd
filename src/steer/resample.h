#pragma once

#include "headscope/steering.h"

namespace headscope {

/// Trilinear, between the centres of cells. Extra tokens of `from` are not read, and those of `to`
/// get no weight.
[[nodiscard]] Resampling resampling(const TokenLayout& from, const TokenLayout& to);

/// From [tokens, dim] of any floating dtype to fp32 [new tokens, dim].
[[nodiscard]] Tensor resample(const Tensor& tokens, const Resampling& resampling);

/// A copy of `count` entries of the second axis, from `first` on.
[[nodiscard]] Tensor cut(const Tensor& tensor, int64_t first, int64_t count);

/// One head of one batch row of [batch, tokens, heads, dim], as fp32 [tokens, dim].
[[nodiscard]] Tensor load_head(const TensorView& tensor, int64_t row, int head);

}  // namespace headscope
