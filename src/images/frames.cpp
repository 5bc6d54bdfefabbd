#include "images/frames.h"

#include <algorithm>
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

}  // namespace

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
