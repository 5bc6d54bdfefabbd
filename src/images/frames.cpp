#include "images/frames.h"

#include <algorithm>
#include <cstdlib>
#include <vector>

#include "core/convert.h"
#include "core/fail.h"
#include "store/limits.h"

namespace headscope {
namespace {

/// What one old pixel gives to one new one, along one axis.
struct Overlap {
  int64_t from = 0;
  int64_t to = 0;
  double weight = 0;
};

/// Walks both rows of pixels in units of 1 / (before * after), in which all edges are whole.
std::vector<Overlap> overlaps(int64_t before, int64_t after) {
  std::vector<Overlap> found;
  for (int64_t position = 0; position < before * after;) {
    const int64_t from = position / after;
    const int64_t to = position / before;
    const int64_t end = std::min((from + 1) * after, (to + 1) * before);
    found.push_back({from, to, static_cast<double>(end - position) / static_cast<double>(before)});
    position = end;
  }
  return found;
}

bool fits_exactly(int64_t frames, const TokenLayout& grid) {
  return frames == 1 || compression_of(frames, grid);
}

bool nearly_fits(int64_t frames, const TokenLayout& grid) {
  return !fits_exactly(frames, grid) &&
         std::abs(frames - pixel_frames(grid)) < grid.compression.later_frames;
}

/// The grid with the length of the clip that a window is cut from.
TokenLayout at_whole_length(TokenLayout grid, const std::optional<ContextWindow>& window) {
  if (window && window->axis == 0) grid.frames = window->length;
  return grid;
}

}  // namespace

std::optional<Compression> compression_of(int64_t frames, const TokenLayout& grid) {
  std::vector<Compression> choices = {grid.compression, {1, 1}, {1, 8}};
  // The default may stand for a model that is not known, such as one with tubelets of two frames.
  if (grid.compression == Compression{}) choices.push_back({2, 2});
  for (const Compression& choice : choices) {
    if (choice.frames_before(grid.frames) == frames) return choice;
  }
  return std::nullopt;
}

void check_frame_size(std::string_view name, int64_t width, int64_t height) {
  if (std::max(width, height) > limits::kImageSide) {
    fail<FileError>("{} has {} x {} pixels, over the limit of {} a side; scale it down", name,
                    width, height, limits::kImageSide);
  }
  if (width * height > limits::kImagePixels) {
    fail<FileError>("{} has {} x {} pixels, over the limit of {} million; scale it down", name,
                    width, height, limits::kImagePixels / 1'000'000);
  }
}

Clip fit_length(std::string_view name, const Clip& clip, const TokenLayout& grid) {
  const auto is_models = [&](int64_t frames) {
    return frames == grid.frames || frames == pixel_frames(grid);
  };
  if (!is_models(clip.frames) && is_models(std::ssize(clip.picture_starts))) {
    Clip pictures{std::ssize(clip.picture_starts),
                  [clip](int64_t index) { return clip.frame(clip.picture_starts.at(index)); }};
    pictures.notes = clip.notes;
    pictures.notes.push_back(
        fmt::format("{} has {} pictures that last unequally long; each is taken for one frame",
                    name, pictures.frames));
    return pictures;
  }
  if (clip.frames < 1 || !nearly_fits(clip.frames, grid)) return clip;
  Clip fitted = clip;
  fitted.frames = pixel_frames(grid);
  fitted.frame = [clip](int64_t index) { return clip.frame(std::min(index, clip.frames - 1)); };
  fitted.notes.push_back(fmt::format(
      "{} has {} frames and the model's video {}, so {}", name, clip.frames, fitted.frames,
      clip.frames > fitted.frames ? "its end is cut" : "its last is held"));
  return fitted;
}

Pixels pixels_of(const Tensor& frame, int width, int height) {
  Pixels pixels(width, height);
  const Tensor small = resize_by_area(frame, pixels.height, pixels.width);
  const int64_t channels = small.shape()[2];
  const std::span<const float> values = small.values<const float>();
  for (int64_t i = 0; i < std::ssize(pixels.colours); ++i) {
    const auto level = [&](int channel) {
      const float value = values[i * channels + (channels < 3 ? 0 : channel)];
      return static_cast<uint8_t>(std::lround(255 * std::clamp(value, 0.0F, 1.0F)));
    };
    pixels.colours[i] = {level(0), level(1), level(2)};
  }
  return pixels;
}

void note_stretch(std::string_view name, const Tensor& image, const TokenLayout& layout,
                  std::vector<std::string>& notes) {
  constexpr double kTolerated = 1.25;
  const double stretch = static_cast<double>(image.shape()[1] * layout.rows) /
                         static_cast<double>(image.shape()[0] * layout.columns);
  if (stretch < kTolerated && stretch > 1 / kTolerated) return;
  notes.push_back(fmt::format("{} is {} wide and {} high, and is stretched over {} by {} tokens",
                              name, image.shape()[1], image.shape()[0], layout.columns,
                              layout.rows));
}

void note_misfit(const Clip& video, const TokenLayout& layout,
                 const std::optional<ContextWindow>& window, std::vector<std::string>& notes) {
  if (window && window->axis != 0) {
    notes.push_back(fmt::format("the maps are of {} only, so the video must be cropped to those",
                                window->describe()));
  }
  note_stretch("the video", read_frame(video, 0), layout, notes);
  const TokenLayout whole = at_whole_length(layout, window);
  Clip timed = video;
  timed.picture_starts.clear();  // Under maps, an animation keeps its pauses.
  const Clip fitted = fit_length("the video", timed, whole);
  notes.insert(notes.end(), fitted.notes.begin(), fitted.notes.end());
  if (fits_exactly(fitted.frames, whole)) return;
  notes.push_back(
      fmt::format("the video has {} frames, and is spread evenly over a grid made for {}",
                  video.frames, pixel_frames(whole)));
}

Clip clip_of(const Tensor& frames) {
  if (frames.shape().size() != 4) {
    fail("a clip is [frames, height, width, channels], not {}", format_shape(frames.shape()));
  }
  return {frames.shape().front(), [frames](int64_t index) { return frames[index]; }};
}

Tensor read_frame(const Clip& clip, int64_t index) {
  if (clip.frames < 1) fail("the clip has no frames");
  Tensor image = clip.frame(index);
  const Shape& shape = image.shape();
  if (image.dtype() != DType::kFloat32 || shape.size() != 3 || image.size() == 0 || shape[2] > 4) {
    fail("frame {} has the shape {}; give [height, width] or [height, width, 1 to 4 channels]",
         index, format_shape(shape));
  }
  check_frame_size("a frame", shape[1], shape[0]);
  if (!all_finite(image.values<const float>())) fail("frame {} holds NaN or infinity", index);
  return image;
}

Tensor read_opaque_frame(const Clip& clip, int64_t index) {
  constexpr float kGround = 0.5F;  // Shows a black cut-out as well as a white one.
  Tensor image = read_frame(clip, index);
  const int64_t channels = image.shape()[2];
  if (channels % 2 == 1) return image;
  const int64_t colours = channels - 1;
  Tensor opaque(DType::kFloat32, {image.shape()[0], image.shape()[1], colours});
  const std::span<const float> source = image.values<const float>();
  const std::span<float> target = opaque.values<float>();
  for (int64_t pixel = 0; pixel < image.size() / channels; ++pixel) {
    const float alpha = source[pixel * channels + colours];
    for (int64_t colour = 0; colour < colours; ++colour) {
      target[pixel * colours + colour] =
          alpha * source[pixel * channels + colour] + (1 - alpha) * kGround;
    }
  }
  return opaque;
}

int64_t frame_for_latent(const Clip& clip, int64_t latent, const TokenLayout& grid,
                         const std::optional<ContextWindow>& window) {
  const TokenLayout whole = at_whole_length(grid, window);
  if (window && window->axis == 0) latent = window->indices.at(latent);
  if (clip.frames == pixel_frames(whole) || nearly_fits(clip.frames, whole)) {
    const Compression& own = grid.compression;
    const int64_t middle = own.frames_before(latent) + (own.frames_in(latent) - 1) / 2;
    return std::min(middle, clip.frames - 1);
  }
  return (2 * latent + 1) * clip.frames / (2 * whole.frames);
}

Tensor resize_by_area(const Tensor& image, int64_t height, int64_t width) {
  const int64_t channels = image.shape()[2];
  const std::vector<Overlap> across = overlaps(image.shape()[1], width);
  std::vector<double> sums(height * width * channels);
  for (const Overlap& down : overlaps(image.shape()[0], height)) {
    const float* source = image.values<const float>({down.from}).data();
    double* target = &sums[down.to * width * channels];
    for (const auto& [from, to, weight] : across) {
      for (int64_t channel = 0; channel < channels; ++channel) {
        target[to * channels + channel] += down.weight * weight * source[from * channels + channel];
      }
    }
  }
  Tensor resized(DType::kFloat32, {height, width, channels});
  std::transform(sums.begin(), sums.end(), resized.values<float>().begin(),
                 [](double sum) { return static_cast<float>(sum); });
  return resized;
}

}  // namespace headscope
