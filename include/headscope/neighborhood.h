#pragma once

#include <array>
#include <optional>

#include "headscope/profile.h"

namespace headscope {

/// Attention of each token on a window about it. Near an edge the window slides inward and keeps
/// its size; on an axis that is shorter than the kernel, it is the whole axis.
struct NeighborhoodInput {
  /// [batch, frames, rows, columns, heads, dim]
  TensorView q;
  TensorView k;
  TensorView v;
  std::array<int64_t, 3> kernel = {};
  std::optional<double> scale = {};  ///< 1/sqrt(dim) if not given.

  [[nodiscard]] double effective_scale() const;
  void validate() const;
};

/// Of the shape and dtype of q. Scratch holds a few frames of one head.
[[nodiscard]] Tensor neighborhood_attention(const NeighborhoodInput& input,
                                            const Execution& execution = {},
                                            Engine engine = Engine::kCpu);

/// The profile is that of a self-attention on the grid, with the windows as its mask.
[[nodiscard]] AttentionWithProfile neighborhood_attention_with_profile(
    const NeighborhoodInput& input, const Execution& execution = {});

}  // namespace headscope
