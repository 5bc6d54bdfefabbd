#include "images/frames.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <vector>

#include "core/convert.h"
#include "core/fail.h"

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

/// Whether an image with transparency is still a mask in black and white, such as one with a stray
/// or feathered edge: it is mostly opaque, and that part has both tones and little between them.
bool is_two_toned(std::span<const float> light, std::span<const float> alpha) {
  std::array<int64_t, 3> tones = {};
  for (size_t i = 0; i < light.size(); ++i) {
    if (alpha[i] > 0.5) ++tones.at((light[i] > 0.1 ? 1 : 0) + (light[i] > 0.9 ? 1 : 0));
  }
  const auto [dark, grey, bright] = tones;
  return 2 * (dark + bright) > std::ssize(light) && grey < std::min(dark, bright);
}

}  // namespace

Tensor mask_strength(const Tensor& image, Colours colours) {
  const int64_t channels = image.shape()[2];
  const int64_t colour_count = channels < 3 ? 1 : 3;
  Tensor strength(DType::kFloat32, {image.shape()[0], image.shape()[1], 1});
  const std::span<float> light = strength.values<float>();
  const std::span<const float> values = image.values<const float>();
  std::vector<float> alpha(light.size(), 1);
  for (int64_t i = 0; i < std::ssize(light); ++i) {
    const std::span<const float> colour = values.subspan(i * channels, colour_count);
    light[i] = colours == Colours::kBrightest
                   ? std::ranges::max(colour)
                   : std::reduce(colour.begin(), colour.end()) / static_cast<float>(colour_count);
    if (channels > colour_count) alpha[i] = values[i * channels + colour_count];
  }
  const bool is_cut_out = std::ranges::min(alpha) < 0.5 && !is_two_toned(light, alpha);
  for (size_t i = 0; i < light.size(); ++i) {
    light[i] = is_cut_out ? alpha[i] : light[i] * alpha[i];
  }
  return strength;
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

void note_misfit(const Clip& video, const TokenLayout& layout, std::vector<std::string>& notes) {
  note_stretch("the video", read_frame(video, 0), layout, notes);
  const int64_t whole = pixel_frames(layout.frames);
  if (video.frames == 1 || video.frames == layout.frames || video.frames == whole) return;
  notes.push_back(
      fmt::format("the video has {} frames, and is spread evenly over a grid made for {}",
                  video.frames, whole));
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
  if (!all_finite(image.values<const float>())) fail("frame {} holds NaN or infinity", index);
  return image;
}

int64_t frame_for_latent(const Clip& clip, int64_t latent, int64_t latent_frames) {
  if (clip.frames == pixel_frames(latent_frames)) {
    return std::max<int64_t>(0, latent * kFramesPerLatent - kFramesPerLatent / 2);
  }
  return (2 * latent + 1) * clip.frames / (2 * latent_frames);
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
