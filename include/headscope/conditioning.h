#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "headscope/clip.h"
#include "headscope/layout.h"

/// How strongly generated tokens and the tokens of an appended reference attend to each other.
namespace headscope {

/// fp32 [frames, rows, columns]: the mask on the reference's grid, times the strength. The mask is
/// one image, or one frame and then an equal number for each later latent frame.
[[nodiscard]] Tensor reference_weights(const std::optional<Clip>& mask, const TokenLayout& grid,
                                       double strength = 1);

/// The same, and adds any doubts about how the mask was read to `notes`.
[[nodiscard]] Tensor reference_weights(const std::optional<Clip>& mask, const TokenLayout& grid,
                                       double strength, std::vector<std::string>& notes);

/// What a mask of that dtype adds for a weight: its logarithm, or the lowest finite value for 0.
[[nodiscard]] float log_weight(float weight, DType dtype);

/// A sequence of generated tokens, then other conditioning tokens, then each reference's.
struct ConditionedSequence {
  int64_t generated = 0;
  int64_t other = 0;
  std::vector<Tensor> references = {};  ///< The weights of each.

  /// fp32 [queries, keys]: what multiplies each attention weight before the rows are normalised.
  [[nodiscard]] Tensor mask() const;

  /// Its logarithm, with the dtype's lowest finite value for a weight of 0.
  [[nodiscard]] Tensor bias(DType dtype = DType::kFloat32) const;
};

}  // namespace headscope
