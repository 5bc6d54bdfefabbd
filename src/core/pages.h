#pragma once

#include "headscope/tensor.h"

namespace headscope {

/// Zeros straight from the system, in large pages where it has them. Unlike a heap's memory, they
/// go back to it as soon as they are freed.
[[nodiscard]] Tensor paged_zeros(DType dtype, const Shape& shape);

}  // namespace headscope
