// How far an edited output is from the plain one.
#include <cmath>
#include <random>

#include "core/fail.h"
#include "headscope/sweep.h"
#include "images/frames.h"

namespace headscope {
namespace {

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

std::optional<VideoAxes> find_axes(const Shape& shape, const std::optional<TokenLayout>& grid) {
  const auto from_end = [&](size_t axis) { return shape[shape.size() - axis]; };
  if (shape.size() == 2 || shape.size() == 3) {  // Tokens.
    if (!grid || from_end(2) != grid->grid_tokens()) return std::nullopt;
    const int64_t batch = shape.size() == 3 ? shape[0] : 1;
    return VideoAxes{batch, grid->frames, 1, grid->rows, grid->columns, from_end(1)};
  }
  if (shape.size() != 4 && shape.size() != 5) return std::nullopt;
  const int64_t batch = shape.size() == 5 ? shape[0] : 1;
  const bool is_latent = grid && from_end(3) == grid->frames && from_end(2) == grid->rows &&
                         from_end(1) == grid->columns;
  if (!is_latent && from_end(1) <= 4) {
    return VideoAxes{batch, from_end(4), 1, from_end(3), from_end(2), from_end(1)};
  }
  // An upscaled latent of three frames looks like frames of three colours.
  const bool has_three_frames = grid && grid->frames == 3 && from_end(4) != pixel_frames(3);
  if (!has_three_frames && from_end(3) == 3 && from_end(4) != 3) {
    return VideoAxes{batch, from_end(4), 3, from_end(2), from_end(1)};
  }
  return VideoAxes{batch * from_end(4), from_end(3), 1, from_end(2), from_end(1)};
}

struct RunningMean {
  double sum = 0;
  int64_t count = 0;

  void add(double more, int64_t many) {
    sum += more;
    count += many;
  }

  [[nodiscard]] double value() const { return sum / static_cast<double>(count); }
};

/// Takes the places of an output, in pixels or latents, to the tokens that made them.
class ZoneLookup {
 public:
  ZoneLookup(const Zone& zone, const VideoAxes& axes)
      : grid_(zone.layout), axes_(axes), inside_(grid_.tokens()) {
    for (const int token : zone.tokens) {
      inside_[token] = true;
    }
  }

  [[nodiscard]] bool contains(int64_t frame, int64_t row, int64_t column) const {
    const int64_t latent_frame = axes_.frames == pixel_frames(grid_.frames)
                                     ? (frame + kFramesPerLatent - 1) / kFramesPerLatent
                                     : frame * grid_.frames / axes_.frames;
    return inside_[grid_.token_at(
        {latent_frame, row * grid_.rows / axes_.rows, column * grid_.columns / axes_.columns})];
  }

 private:
  TokenLayout grid_;
  VideoAxes axes_;
  std::vector<bool> inside_;
};

class Difference {
 public:
  Difference(const Tensor& plain, const Tensor& edited)
      : plain_(plain.values<const float>()), edited_(edited.values<const float>()) {}

  [[nodiscard]] double size_from(int64_t first, int64_t count) const {
    double sum = 0;
    for (int64_t i = first; i < first + count; ++i) {
      sum += std::abs(at(i));
    }
    return sum;
  }

  [[nodiscard]] double motion(const VideoAxes& axes) const {
    const int64_t step = axes.frame_size();
    RunningMean mean;
    for (int64_t frame = 0; frame < axes.outer * axes.frames; ++frame) {
      if (frame % axes.frames == 0) continue;
      for (int64_t i = frame * step; i < (frame + 1) * step; ++i) {
        mean.add(std::abs(at(i) - at(i - step)), 1);
      }
    }
    return mean.value();
  }

  void add_zone_scores(const VideoAxes& axes, const Zone& zone, Scores& scores) const {
    const ZoneLookup lookup(zone, axes);
    RunningMean inside;
    RunningMean outside;
    for (int64_t line = 0; line < axes.outer * axes.frames * axes.middle * axes.rows; ++line) {
      const int64_t frame = line / (axes.middle * axes.rows) % axes.frames;
      for (int64_t column = 0; column < axes.columns; ++column) {
        const double size = size_from((line * axes.columns + column) * axes.inner, axes.inner);
        (lookup.contains(frame, line % axes.rows, column) ? inside : outside).add(size, axes.inner);
      }
    }
    scores["inside"] = inside.value();
    if (outside.count > 0) scores["outside"] = outside.value();
  }

 private:
  [[nodiscard]] double at(int64_t i) const { return double{edited_[i]} - plain_[i]; }

  std::span<const float> plain_;
  std::span<const float> edited_;
};

void require_floats(const Tensor& output) {
  if (output.dtype() != DType::kFloat32) fail("a sweep's outputs must be float32");
}

}  // namespace

Scores measure_change(const Tensor& plain, const Tensor& edited,
                      const std::optional<TokenLayout>& grid, const Zone* zone) {
  require_floats(plain);
  require_floats(edited);
  if (plain.shape() != edited.shape()) {
    fail("the plain output is {} and the edited one {}; a seed must always give one shape",
         format_shape(plain.shape()), format_shape(edited.shape()));
  }
  const Difference difference(plain, edited);
  const double total = difference.size_from(0, plain.size());
  Scores scores = {{"overall", total / static_cast<double>(plain.size())}};
  const std::optional<VideoAxes> axes = find_axes(plain.shape(), grid);
  if (!axes) return scores;
  if (axes->frames > 1) scores["motion"] = difference.motion(*axes);
  if (zone != nullptr) difference.add_zone_scores(*axes, *zone, scores);
  return scores;
}

std::vector<double> sketch_of(const Tensor& output) {
  // Sums with random signs keep distances, within about a quarter at this size.
  constexpr size_t kSums = 16;
  require_floats(output);
  std::vector<double> sums(kSums);
  std::mt19937 random(0);
  for (const float value : output.values<const float>()) {
    const auto draw = random();
    sums[draw / 2 % kSums] += draw % 2 == 0 ? value : -value;
  }
  return sums;
}

}  // namespace headscope
