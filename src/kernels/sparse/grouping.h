#pragma once

#include <cstdint>
#include <span>

#include "kernels/sparse/kernels.h"

namespace headscope::sparse {

/// Reorders `order`, so that each run of `block_size` holds similar tokens.
void group_similar(Rows tokens, std::span<int> order, int64_t block_size);

/// Takes the few tokens that are far longer than the rest out of `order`. They can decide a head's
/// error, and a sample would miss them.
[[nodiscard]] std::vector<int> take_outliers(cpu::Rows tokens, std::vector<int>& order);

}  // namespace headscope::sparse
