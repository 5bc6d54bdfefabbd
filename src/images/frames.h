#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "headscope/clip.h"
#include "headscope/context_window.h"
#include "headscope/layout.h"
#include "headscope/pixels.h"

namespace headscope {

/// Of the video that the model's decoder makes of a grid.
[[nodiscard]] inline int64_t pixel_frames(const TokenLayout& grid) {
  return grid.compression.frames_before(grid.frames);
}

/// How a clip of so many frames lies on the grid, if it does so exactly.
[[nodiscard]] std::optional<Compression> compression_of(int64_t frames, const TokenLayout& grid);

/// By the decoder that is set.
[[nodiscard]] Clip decode_clip(std::string_view content, const std::string& name);

/// Refuses a frame over the limits. Decoders call it before they allocate.
void check_frame_size(std::string_view name, int64_t width, int64_t height);

/// A clip's frame, checked to be what Clip promises.
[[nodiscard]] Tensor read_frame(const Clip& clip, int64_t index);

/// A frame to show: what is transparent in it becomes grey.
[[nodiscard]] Tensor read_opaque_frame(const Clip& clip, int64_t index);

/// A clip that is off the model's length by less than a latent frame is cut, or its last frame is
/// held, and an animation that fits only without its pauses loses them, with a note. Any other
/// comes back as it is.
[[nodiscard]] Clip fit_length(std::string_view name, const Clip& clip, const TokenLayout& grid);

/// Which frame of a clip shows the middle of a latent frame of the grid, or of its window.
[[nodiscard]] int64_t frame_for_latent(const Clip& clip, int64_t latent, const TokenLayout& grid,
                                       const std::optional<ContextWindow>& window);

/// Each new pixel is the mean of the area that it covers, parts of pixels included.
[[nodiscard]] Tensor resize_by_area(const Tensor& image, int64_t height, int64_t width);

/// An opaque frame at that size, in 8 bits.
[[nodiscard]] Pixels pixels_of(const Tensor& frame, int width, int height);

/// These add a note if the shape of an image, or the shape or length of a video, is not the grid's.
void note_stretch(std::string_view name, const Tensor& image, const TokenLayout& layout,
                  std::vector<std::string>& notes);
void note_misfit(const Clip& video, const TokenLayout& layout,
                 const std::optional<ContextWindow>& window, std::vector<std::string>& notes);

}  // namespace headscope
