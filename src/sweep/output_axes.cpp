// Which axes of a sweep's output are frames, rows and columns.
#include "sweep/output_axes.h"

#include <algorithm>
#include <functional>

#include "core/fail.h"
#include "core/numbers.h"
#include "core/text.h"
#include "headscope/sweep.h"

namespace headscope {
namespace {

/// One way to read the last four axes of an output.
struct AxisReading {
  std::string letters;
  int64_t channels = 0;
  int64_t frames = 0;
  int64_t rows = 0;
  int64_t columns = 0;

  AxisReading(const Shape& shape, const std::string& order) : letters(order) {
    const auto size_of = [&](char axis) { return shape[shape.size() - 4 + order.find(axis)]; };
    channels = size_of('c');
    frames = size_of('f');
    rows = size_of('h');
    columns = size_of('w');
  }

  [[nodiscard]] bool has_colours() const { return channels <= 4; }

  [[nodiscard]] bool covers(const TokenLayout& grid) const {
    return rows % grid.rows == 0 && columns % grid.columns == 0;
  }

  /// The grid itself, or the pixels that a usual decoder makes of it.
  [[nodiscard]] bool fits(const TokenLayout& grid) const {
    if (frames == grid.frames && rows == grid.rows && columns == grid.columns) return true;
    const bool has_length = frames == grid.frames || sweeping::decoded_with(frames, grid);
    return has_colours() && has_length && covers(grid);
  }

  /// A latent that was enlarged, or that the model cuts into patches.
  [[nodiscard]] bool is_larger_latent(const TokenLayout& grid) const {
    return frames == grid.frames && covers(grid);
  }

  [[nodiscard]] bool could_be_pixels() const {
    return has_colours() && std::min(rows, columns) > 4;
  }
};

/// Pixels lie near -1 to 1 or above, and latents are about normal.
bool has_latent_values(const Tensor& output) {
  return std::ranges::any_of(output.values<const float>(),
                             [](float value) { return value < -1.5; });
}

std::vector<AxisReading> likely_readings(const Tensor& output,
                                         const std::optional<TokenLayout>& grid) {
  const Shape& shape = output.shape();
  std::vector<AxisReading> all = {{shape, "fhwc"}, {shape, "fchw"}, {shape, "cfhw"}};
  const auto those = [&](const auto& is_kept) {
    std::vector<AxisReading> kept;
    std::ranges::copy_if(all, std::back_inserter(kept), is_kept);
    return kept;
  };
  const bool is_image_batch = grid && grid->frames == 1 && shape.size() == 4 && shape[1] > 1;
  if (is_image_batch) all.pop_back();
  if (grid) {
    auto fitting = those([&](const AxisReading& one) { return one.fits(*grid); });
    if (!fitting.empty()) return fitting;
  }
  const auto is_latent = [&](const AxisReading& one) {
    return grid && one.is_larger_latent(*grid);
  };
  if (!has_latent_values(output)) {
    return those([&](const AxisReading& one) { return one.could_be_pixels() || is_latent(one); });
  }
  if (auto latents = those(is_latent); !latents.empty()) return latents;
  // What looks like three colours could be the three frames of a latent with 16 channels.
  const std::vector<AxisReading> pixels = those(std::mem_fn(&AxisReading::could_be_pixels));
  const auto is_doubtful = [](const AxisReading& one) {
    return one.letters != "fhwc" && one.frames % 4 == 0;
  };
  return std::ranges::any_of(pixels, is_doubtful) ? std::vector<AxisReading>() : pixels;
}

}  // namespace

std::string find_output_axes(const Tensor& output, const std::optional<TokenLayout>& grid) {
  const Shape& shape = output.shape();
  if (shape.size() == 2 || shape.size() == 3) {
    if (!grid || shape[shape.size() - 2] != grid->grid_tokens()) return {};
    return shape.size() == 3 ? "bnc" : "nc";
  }
  if (shape.size() != 4 && shape.size() != 5) return {};
  const std::vector<AxisReading> readings = likely_readings(output, grid);
  if (readings.size() != 1) return {};
  return (shape.size() == 5 ? "b" : "") + readings.front().letters;
}

namespace sweeping {

VideoAxes video_axes(const Shape& shape, std::string_view letters,
                     const std::optional<TokenLayout>& grid) {
  std::string order = normalize_typed(letters);
  std::erase_if(order, [](char letter) { return letter == ' ' || letter == ','; });
  std::ranges::replace(order, 't', 'f');
  if (order.size() + 1 == shape.size() && !contains(order, 'b')) order = "b" + order;
  std::string places = order;
  std::erase_if(places, [](char letter) { return letter == 'b' || letter == 'c'; });
  const bool is_video =
      (places == "fhw" || places == "hw") && order.find("hw") != std::string::npos;
  if (order.size() != shape.size() || !(is_video || places == "n")) {
    fail(
        "output_axes='{}' does not fit an output of shape {}; give a letter for each axis, from b "
        "(batch), f (frames), c (channels) and hw (height and width), such as 'fchw' or 'bcfhw'",
        excerpt(letters), format_shape(shape));
  }

  VideoAxes axes;
  int64_t* unnamed = &axes.outer;
  for (size_t i = 0; i < order.size(); ++i) {
    if (order[i] == 'f') {
      axes.frames = shape[i];
      unnamed = &axes.middle;
    } else if (order[i] == 'h') {
      axes.rows = shape[i];
    } else if (order[i] == 'w') {
      axes.columns = shape[i];
      unnamed = &axes.inner;
    } else if (order[i] == 'n') {
      if (!grid || shape[i] != grid->grid_tokens()) {
        fail("the output's {} tokens are not those of the model's grid; see grid=", shape[i]);
      }
      axes = {axes.outer, grid->frames, 1, grid->rows, grid->columns};
      unnamed = &axes.inner;
    } else {
      *unnamed *= shape[i];
    }
  }
  return axes;
}

std::optional<Compression> decoded_with(int64_t frames, const TokenLayout& grid) {
  for (const Compression& choice : {grid.compression, Compression{1, 8}, Compression{1, 4}}) {
    if (choice.frames_before(grid.frames) == frames) return choice;
  }
  return std::nullopt;
}

}  // namespace sweeping
}  // namespace headscope
