#include "decoder/padded_latent.h"

#include <cmath>
#include <numbers>

#include "core/convert.h"
#include "core/fail.h"

namespace headscope::decoding {
namespace {

constexpr int kMostSteps = 256;

TensorView checked_latent(const Config& config, TensorView latent) {
  if (latent.rank() == 4) {
    latent.shape.insert(latent.shape.begin(), 1);
    latent.strides.insert(latent.strides.begin(), 0);
  }
  if (latent.rank() != 5 || element_count(latent.shape) == 0 || !is_floating(latent.dtype)) {
    fail("the latent is {} {}; it must be floats of [batch, channels, frames, rows, columns]",
         name_of(latent.dtype), format_shape(latent.shape));
  }
  if (latent.shape[1] != config.latent_channels) {
    fail("the latent {} has {} channels, and this decoder takes {}", format_shape(latent.shape),
         latent.shape[1], config.latent_channels);
  }
  return latent;
}

int64_t frames_of(int64_t latent_frames) {
  return kFramesPerLatent * (latent_frames - 1) + 1;
}

/// SplitMix64's step.
uint64_t mixed(uint64_t value) {
  value += 0x9E3779B97F4A7C15;
  value = (value ^ value >> 30) * 0xBF58476D1CE4E5B9;
  value = (value ^ value >> 27) * 0x94D049BB133111EB;
  return value ^ value >> 31;
}

}  // namespace

PaddedLatent::PaddedLatent(const Config& config, const TensorView& latent,
                           const DecodeOptions& options, int64_t video)
    : config_(config),
      latent_(checked_latent(config, latent)),
      options_(options),
      video_(video),
      steps_(options.steps.value_or(config.steps)) {
  if (steps_ < 1 || steps_ > kMostSteps) fail("steps={} must be from 1 to {}", steps_, kMostSteps);
  const Extents own = {latent_.shape[2], latent_.shape[3], latent_.shape[4]};
  const Extents smallest = config.smallest_latent();
  for (int axis = 0; axis < 3; ++axis) {
    latent_grid_.at(axis) = std::max(own.at(axis), smallest.at(axis));
    if (axis > 0) front_.at(axis) = (latent_grid_.at(axis) - own.at(axis)) / 2;
  }
  // The last frame is repeated, so that its window in the first stage need not slide.
  const int64_t padded_frames = frames_of(latent_grid_[0]);
  latent_grid_[0] += config.stages[0].kernel[0] / 2 * 2;

  const int64_t scale = kPixelsPerLatent / config.patch;
  token_grid_ = {std::clamp(config.diffusion.kernel[0], padded_frames, frames_of(latent_grid_[0])),
                 latent_grid_[1] * scale, latent_grid_[2] * scale};
  kept_ = {{0, frames_of(own[0])},
           {front_[1] * scale, (front_[1] + own[1]) * scale},
           {front_[2] * scale, (front_[2] + own[2]) * scale}};
  noise_frames_ = config.predicts_x0 && steps_ == 1 ? token_grid_[0] : padded_frames;
  if (options.noise &&
      (options.noise->shape != noise_shape() || !is_floating(options.noise->dtype))) {
    fail("the noise is {} {}; it must be floats of {}, which covers the padded canvas",
         name_of(options.noise->dtype), format_shape(options.noise->shape),
         format_shape(noise_shape()));
  }
}

Shape PaddedLatent::video_shape() const {
  return {latent_.shape[0], config_.pixel_channels, kept_.frames.size(),
          kept_.rows.size() * config_.patch, kept_.columns.size() * config_.patch};
}

Shape PaddedLatent::noise_shape() const {
  return {latent_.shape[0], config_.pixel_channels, noise_frames_, token_grid_[1] * config_.patch,
          token_grid_[2] * config_.patch};
}

void PaddedLatent::read_latent(const Extents& place, float* channels) const {
  const auto nearest = [&](int axis) {
    return std::clamp<int64_t>(place.at(axis) - front_.at(axis), 0, latent_.shape[2 + axis] - 1);
  };
  load_floats(latent_.address({video_, 0, nearest(0), nearest(1), nearest(2)}), latent_.dtype,
              latent_.strides[1], {channels, static_cast<size_t>(config_.latent_channels)});
}

float PaddedLatent::drawn_noise(int64_t channel, int64_t frame, int64_t y, int64_t x) const {
  uint64_t bits = mixed(options_.seed);
  for (const int64_t index : {video_, channel, frame, y, x}) {
    bits = mixed(bits + static_cast<uint64_t>(index));
  }
  const float radius = std::sqrt(-2 * std::log(static_cast<float>((bits >> 40) + 1) * 0x1p-24F));
  const float turn = static_cast<float>(bits & 0xFFFFFF) * 0x1p-24F;
  return radius * std::cos(2 * std::numbers::pi_v<float> * turn);
}

void PaddedLatent::read_noise(const Extents& token, float* patch) const {
  const int64_t size = config_.patch;
  const int64_t frame = std::min(token[0], noise_frames_ - 1);
  const std::optional<TensorView>& given = options_.noise;
  for (int64_t channel = 0; channel < config_.pixel_channels; ++channel) {
    for (int64_t x = token[2] * size; x < (token[2] + 1) * size; ++x) {
      for (int64_t y = token[1] * size; y < (token[1] + 1) * size; ++y) {
        *patch++ = given ? static_cast<float>(load_double(
                               given->address({video_, channel, frame, y, x}), given->dtype))
                         : drawn_noise(channel, frame, y, x);
      }
    }
  }
}

}  // namespace headscope::decoding
