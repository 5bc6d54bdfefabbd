#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "headscope/clip.h"
#include "headscope/layout.h"

namespace headscope {

/// LTX-2's first latent frame is one video frame, and each later one is eight.
inline constexpr int64_t kFramesPerLatent = 8;

[[nodiscard]] constexpr int64_t pixel_frames(int64_t latent_frames) {
  return kFramesPerLatent * (latent_frames - 1) + 1;
}

/// A frame from the content of a PNG or JPEG file. `name` is for error messages.
[[nodiscard]] Tensor decode_image(std::string_view file, const std::string& name);

/// A clip's frame, checked to be what Clip promises.
[[nodiscard]] Tensor read_frame(const Clip& clip, int64_t index);

/// Which frame of a clip shows the middle of a latent frame.
[[nodiscard]] int64_t frame_for_latent(const Clip& clip, int64_t latent, int64_t latent_frames);

/// Each new pixel is the mean of the area that it covers, parts of pixels included.
[[nodiscard]] Tensor resize_by_area(const Tensor& image, int64_t height, int64_t width);

/// How a pixel's colour channels become one number.
enum class Colours { kBrightest, kMean };

/// [height, width, 1]: the opaque part of a cut-out, and otherwise the bright part.
[[nodiscard]] Tensor mask_strength(const Tensor& image, Colours colours);

/// These add a note if the shape of an image, or the shape or length of a video, is not the grid's.
void note_stretch(std::string_view name, const Tensor& image, const TokenLayout& layout,
                  std::vector<std::string>& notes);
void note_misfit(const Clip& video, const TokenLayout& layout, std::vector<std::string>& notes);

}  // namespace headscope
