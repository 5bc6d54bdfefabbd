#pragma once

#include <filesystem>
#include <optional>
#include <vector>

#include "decoder/config.h"
#include "store/safetensors.h"

namespace headscope::decoding {

inline constexpr int64_t kTimeFeatures = 256;
inline constexpr int64_t kModulationRows = 7;
inline constexpr int64_t kHiddenPerWidth = 4;

/// gate * (weight x + bias), as views into the checkpoint. The weight is [outputs, inputs].
struct Affine {
  TensorView weight;
  std::optional<TensorView> bias = {};
  std::optional<TensorView> gate = {};

  [[nodiscard]] int64_t outputs() const { return weight.shape[0]; }
  [[nodiscard]] int64_t inputs() const { return weight.shape[1]; }

  /// `count` outputs, `step` apart.
  [[nodiscard]] Affine some_outputs(int64_t first, int64_t count, int64_t step = 1) const;
};

struct BlockWeights {
  TensorView norm1, q_norm, k_norm, norm2;
  Affine q, k, v, projection, gate, up, down;

  /// Only in the diffusion stage.
  std::optional<Affine> context;
  std::optional<TensorView> modulation;
};

/// A decoder's mapped weights, whichever layout they came in.
struct Checkpoint {
  explicit Checkpoint(const std::filesystem::path& path);

  std::vector<SafetensorsFile> files;
  Config config;
  TensorView latent_mean, latent_std, norm_out;
  Affine latent_in, time_in, time_out, modulation, pixels_in, pixels_out;
  std::array<std::vector<BlockWeights>, kContextStages> stages;
  std::array<Affine, kContextStages> upsamples;
  std::vector<BlockWeights> diffusion;
};

/// A vector's values, or a matrix's row by row.
[[nodiscard]] std::vector<float> floats_of(const TensorView& view);

}  // namespace headscope::decoding
