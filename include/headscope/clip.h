#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "headscope/tensor.h"

namespace headscope {

/// An image or the frames of a video, read one at a time on the calling thread.
struct Clip {
  int64_t frames = 0;

  /// fp32 [height, width, channels] from 0 to 1: grey, grey and alpha, RGB or RGBA.
  std::function<Tensor(int64_t index)> frame;

  std::filesystem::path path = {};      ///< If it was opened from one.
  std::vector<std::string> notes = {};  ///< Doubts about how it was read, which results pass on.

  /// In an animation whose pictures last unequally long: the frame at which each begins.
  std::vector<int64_t> picture_starts = {};
};

/// A file, or a folder of frames in natural order (2.png comes before 10.png), as a viewer shows
/// it. The library reads still PNG and JPEG files; `set_clip_decoder` gives it any other.
[[nodiscard]] Clip open_clip(const std::filesystem::path& path);

/// One picture for each frame, in the order given.
[[nodiscard]] Clip open_frames(const std::vector<std::filesystem::path>& paths);

/// Turns the content of a file, which it must copy to keep, into frames. `name` is for messages.
using ClipDecoder = std::function<Clip(std::string_view content, const std::string& name)>;

/// For all files and recipes from now on; call it before any thread reads one. An empty function
/// brings back the library's own.
void set_clip_decoder(ClipDecoder decoder);

/// From fp32 [frames, height, width, channels].
[[nodiscard]] Clip clip_of(const Tensor& frames);

}  // namespace headscope
