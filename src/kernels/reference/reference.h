#pragma once

#include <span>

#include "headscope/neighborhood.h"
#include "kernels/plan.h"

/// The definitions, written out in float64 with no thought for speed. These share no arithmetic
/// with the engines that are tested against them.
namespace headscope::reference {

[[nodiscard]] Tensor attention(const AttentionInput& input, const Progress& progress);

/// Standard errors are left NaN: they are an estimate, not part of the definitions.
[[nodiscard]] Profile profile(std::span<const AttentionInput> slices, const ProfilePlan& plan,
                              const Progress& progress);

[[nodiscard]] Tensor neighborhood_attention(const NeighborhoodInput& input,
                                            const Progress& progress);

}  // namespace headscope::reference
