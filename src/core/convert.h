#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "headscope/tensor.h"

namespace headscope {

/// Reads elements that lie `stride` apart, at any alignment. Booleans become 0 and 1. A finite
/// float64 stays finite.
void load_floats(const std::byte* source, DType dtype, int64_t stride, std::span<float> values);

/// Writes consecutive elements of a floating dtype, rounding to nearest even.
void store_floats(std::span<const float> values, DType dtype, std::byte* destination);

/// One element, without loss.
[[nodiscard]] double load_double(const std::byte* source, DType dtype);

[[nodiscard]] bool all_finite(std::span<const float> values);

/// A copy in another floating dtype, with every value multiplied by `factor`.
[[nodiscard]] Tensor convert(const Tensor& tensor, DType dtype, float factor = 1.0F);

}  // namespace headscope
