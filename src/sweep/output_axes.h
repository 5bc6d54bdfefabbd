#pragma once

#include <optional>
#include <string_view>

#include "headscope/layout.h"
#include "headscope/tensor.h"

namespace headscope::sweeping {

/// A contiguous output as [outer, frames, middle, rows, columns, inner]. Batch and channels lie in
/// the three unnamed axes.
struct VideoAxes {
  int64_t outer = 1;
  int64_t frames = 1;
  int64_t middle = 1;
  int64_t rows = 1;
  int64_t columns = 1;
  int64_t inner = 1;

  [[nodiscard]] int64_t frame_size() const { return middle * rows * columns * inner; }
};

/// From a letter for each axis, such as "bcfhw". The batch's may be left out.
[[nodiscard]] VideoAxes video_axes(const Shape& shape, std::string_view letters,
                                   const std::optional<TokenLayout>& grid);

/// The grid's own, or that of a usual decoder, which makes one frame of the first latent frame and
/// four or eight of each later one. Empty if none gives so many frames.
[[nodiscard]] std::optional<Compression> decoded_with(int64_t frames, const TokenLayout& grid);

}  // namespace headscope::sweeping
