#pragma once

#include <cstdint>

#include "headscope/clip.h"

namespace headscope {

/// LTX-2's first latent frame is one video frame, and each later one is eight.
inline constexpr int64_t kFramesPerLatent = 8;

[[nodiscard]] constexpr int64_t pixel_frames(int64_t latent_frames) {
  return kFramesPerLatent * (latent_frames - 1) + 1;
}

/// A clip's frame, checked to be what Clip promises.
[[nodiscard]] Tensor read_frame(const Clip& clip, int64_t index);

/// Which frame of a clip shows the middle of a latent frame.
[[nodiscard]] int64_t frame_for_latent(const Clip& clip, int64_t latent, int64_t latent_frames);

/// Each new pixel is the mean of the area that it covers, parts of pixels included.
[[nodiscard]] Tensor resize_by_area(const Tensor& image, int64_t height, int64_t width);

}  // namespace headscope
