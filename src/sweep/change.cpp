// How far an edited output is from the plain one.
#include <cmath>
#include <random>

#include "core/choice.h"
#include "core/convert.h"
#include "core/fail.h"
#include "core/numbers.h"
#include "headscope/attribution.h"
#include "sweep/output_axes.h"

namespace headscope {
namespace {

using sweeping::VideoAxes;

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
      : grid_(zone.layout),
        axes_(axes),
        compression_(sweeping::decoded_with(axes.frames, grid_)),
        inside_(grid_.tokens()) {
    for (const int token : zone.tokens) {
      inside_[token] = true;
    }
  }

  [[nodiscard]] bool contains(int64_t frame, int64_t row, int64_t column) const {
    const int64_t latent_frame =
        compression_ ? compression_->latent_of(frame) : frame * grid_.frames / axes_.frames;
    return inside_[grid_.token_at(
        {latent_frame, row * grid_.rows / axes_.rows, column * grid_.columns / axes_.columns})];
  }

 private:
  TokenLayout grid_;
  VideoAxes axes_;
  std::optional<Compression> compression_;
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

/// Turns signs on the steps between frames into signs on the frames, and returns how many steps.
int64_t probe_motion(const VideoAxes& axes, std::span<float> signs) {
  const int64_t step = axes.frame_size();
  for (int64_t frame = 0; frame < axes.outer * axes.frames; ++frame) {
    const std::span<float> own = signs.subspan(frame * step, step);
    if (frame % axes.frames == 0) std::ranges::fill(own, 0.0F);
    if ((frame + 1) % axes.frames == 0) continue;
    std::ranges::transform(own, signs.subspan((frame + 1) * step, step), own.begin(), std::minus());
  }
  return axes.outer * (axes.frames - 1) * step;
}

/// Leaves the signs on one side of the zone, and returns how many.
int64_t probe_zone(const VideoAxes& axes, const Zone& zone, bool inside, std::span<float> signs) {
  const ZoneLookup lookup(zone, axes);
  for (int64_t place = 0; place < std::ssize(signs) / axes.inner; ++place) {
    const int64_t line = place / axes.columns;
    const int64_t frame = line / (axes.middle * axes.rows) % axes.frames;
    if (lookup.contains(frame, line % axes.rows, place % axes.columns) == inside) continue;
    std::ranges::fill(signs.subspan(place * axes.inner, axes.inner), 0.0F);
  }
  return std::ssize(signs) - std::ranges::count(signs, 0.0F);
}

void require_floats(const Tensor& output) {
  if (output.dtype() != DType::kFloat32) fail("a sweep's outputs must be float32");
}

}  // namespace

Scores measure_change(const Tensor& plain, const Tensor& edited,
                      const std::optional<TokenLayout>& grid, const Zone* zone,
                      std::string_view axes) {
  require_floats(plain);
  require_floats(edited);
  if (plain.shape() != edited.shape()) {
    fail("the plain output is {} and the edited one {}; a seed must always give one shape",
         format_shape(plain.shape()), format_shape(edited.shape()));
  }
  const Difference difference(plain, edited);
  const double total = difference.size_from(0, plain.size());
  Scores scores = {{"overall", total / static_cast<double>(plain.size())}};
  const std::string letters = axes.empty() ? find_output_axes(plain, grid) : std::string(axes);
  if (letters.empty()) return scores;
  const VideoAxes video = sweeping::video_axes(plain.shape(), letters, grid);
  if (video.frames > 1) scores["motion"] = difference.motion(video);
  if (zone != nullptr) difference.add_zone_scores(video, *zone, scores);
  return scores;
}

Tensor probe_for(const Tensor& output, std::string_view score, uint64_t seed,
                 const std::optional<TokenLayout>& grid, const Zone* zone, std::string_view axes) {
  const std::string name = parse_choice("score", score, {"overall", "motion", "inside", "outside"});
  Tensor probe(DType::kFloat32, output.shape());
  const std::span<float> signs = probe.values<float>();
  std::mt19937_64 random(seed);
  std::ranges::generate(signs, [&] { return random() % 2 == 0 ? 1.0F : -1.0F; });

  int64_t count = probe.size();
  if (name != "overall") {
    const std::string letters = axes.empty() ? find_output_axes(output, grid) : std::string(axes);
    const VideoAxes video = sweeping::video_axes(output.shape(), letters, grid);
    if (name != "motion" && zone == nullptr) fail("score='{}' needs a zone", name);
    count = name == "motion" ? probe_motion(video, signs)
                             : probe_zone(video, *zone, name == "inside", signs);
  }
  if (count == 0)
    fail(
        "score='{}' has nothing to measure: motion needs several frames, and outside a zone that "
        "leaves some",
        name);
  return convert(probe, DType::kFloat32, 1 / std::sqrt(static_cast<float>(count)));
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
