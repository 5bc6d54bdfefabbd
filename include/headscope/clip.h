#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>

#include "headscope/tensor.h"

namespace headscope {

/// An image or the frames of a video, read one at a time on the calling thread.
struct Clip {
  int64_t frames = 0;

  /// fp32 [height, width, channels] from 0 to 1: grey, grey and alpha, RGB or RGBA.
  std::function<Tensor(int64_t index)> frame;

  std::filesystem::path path = {};  ///< If it was opened from one.
};

/// A PNG or JPEG file, or a folder of them in natural order (2.png comes before 10.png).
[[nodiscard]] Clip open_clip(const std::filesystem::path& path);

/// From fp32 [frames, height, width, channels].
[[nodiscard]] Clip clip_of(const Tensor& frames);

}  // namespace headscope
