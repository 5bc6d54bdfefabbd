#pragma once

#include "decoder/config.h"
#include "headscope/decoder.h"

namespace headscope::decoding {

/// One video of a decode: its latent, padded as the model needs it, and its starting noise.
class PaddedLatent {
 public:
  /// Checks the latent and the noise.
  PaddedLatent(const Config& config, const TensorView& latent, const DecodeOptions& options,
               int64_t video);

  [[nodiscard]] int steps() const { return steps_; }
  [[nodiscard]] const Extents& latent_grid() const { return latent_grid_; }

  /// The diffusion stage's tokens, and those of them that are the video.
  [[nodiscard]] const Extents& token_grid() const { return token_grid_; }
  [[nodiscard]] const neighborhood::Box& kept() const { return kept_; }

  [[nodiscard]] Shape video_shape() const;
  [[nodiscard]] Shape noise_shape() const;

  /// The channels at a place of the padded latent.
  void read_latent(const Extents& place, float* channels) const;

  /// A token's patch: its colours, then columns, then rows.
  void read_noise(const Extents& token, float* patch) const;

 private:
  [[nodiscard]] float drawn_noise(int64_t channel, int64_t frame, int64_t y, int64_t x) const;

  const Config& config_;
  TensorView latent_;
  const DecodeOptions& options_;
  int64_t video_;
  int steps_;
  Extents front_ = {};  ///< Slices of padding.
  Extents latent_grid_ = {};
  Extents token_grid_ = {};
  neighborhood::Box kept_;
  int64_t noise_frames_ = 0;  ///< Later ones repeat the last.
};

}  // namespace headscope::decoding
