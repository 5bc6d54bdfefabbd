#pragma once

#include <array>

#include "kernels/neighborhood/geometry.h"
#include "store/json.h"

namespace headscope::decoding {

using neighborhood::Extents;

inline constexpr int kContextStages = 4;
inline constexpr int kFramesPerLatent = 8;
inline constexpr int kPixelsPerLatent = 32;

struct StageConfig {
  int64_t width = 0;
  int64_t depth = 0;
  Extents kernel = {};
  Extents stride = {1, 1, 1};  ///< Of the upsampling that follows.
};

struct Config {
  int64_t latent_channels = 0;
  int64_t pixel_channels = 0;
  int64_t patch = 0;
  int64_t head_size = 0;
  std::array<StageConfig, kContextStages> stages;
  int64_t context_width = 0;
  StageConfig diffusion;
  int64_t time_width = 0;
  int steps = 0;
  double time_multiplier = 0;
  bool predicts_x0 = false;
  double latent_scale = 1;

  [[nodiscard]] int64_t patch_values() const { return pixel_channels * patch * patch; }

  /// The least that gives every stage a whole window.
  [[nodiscard]] Extents smallest_latent() const;
};

/// From the metadata's `config`, and from diffusers' config.json. They throw Json::exception for a
/// value of the wrong type, and UsageError for one that cannot be.
[[nodiscard]] Config read_lightricks_config(const Json& config);
[[nodiscard]] Config read_diffusers_config(const Json& given);

}  // namespace headscope::decoding
