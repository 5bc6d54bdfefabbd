#include "images/painted.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "core/fail.h"
#include "images/frames.h"

namespace headscope {
namespace {

constexpr float kWhite = 0.9F;

enum class MaskUse { kZone, kZoneOnWhite, kWeights };

/// A colour on black shows in its brightest channel, and one on white in its darkest.
float light_of(std::span<const float> colour, MaskUse use) {
  if (use == MaskUse::kZone) return std::ranges::max(colour);
  if (use == MaskUse::kZoneOnWhite) return std::ranges::min(colour);
  return std::reduce(colour.begin(), colour.end()) / static_cast<float>(colour.size());
}

/// Whether an image with transparency is still a mask in black and white, such as one with a stray
/// or feathered edge: it is mostly opaque, and that part has both tones and little between them.
bool is_two_toned(std::span<const float> light, std::span<const float> alpha) {
  std::array<int64_t, 3> tones = {};
  for (size_t i = 0; i < light.size(); ++i) {
    if (alpha[i] > 0.5) ++tones.at((light[i] > 0.1 ? 1 : 0) + (light[i] > kWhite ? 1 : 0));
  }
  const auto [dark, grey, bright] = tones;
  return 2 * (dark + bright) > std::ssize(light) && grey < std::min(dark, bright);
}

/// The alpha of a cut-out, and otherwise the light.
Tensor strength_of(const Tensor& image, MaskUse use) {
  const int64_t channels = image.shape()[2];
  const int64_t colour_count = channels < 3 ? 1 : 3;
  Tensor strength(DType::kFloat32, {image.shape()[0], image.shape()[1], 1});
  const std::span<float> light = strength.values<float>();
  const std::span<const float> values = image.values<const float>();
  std::vector<float> alpha(light.size(), 1);
  for (int64_t i = 0; i < std::ssize(light); ++i) {
    light[i] = light_of(values.subspan(i * channels, colour_count), use);
    if (channels > colour_count) alpha[i] = values[i * channels + colour_count];
  }
  const auto [clearest, densest] = std::ranges::minmax(alpha);
  const bool has_faint_holes = use != MaskUse::kWeights && densest - clearest > 0.1;
  const bool is_cut_out = (clearest < 0.5 || has_faint_holes) && !is_two_toned(light, alpha);
  for (size_t i = 0; i < light.size(); ++i) {
    light[i] = is_cut_out ? alpha[i] : light[i] * alpha[i];
  }
  return strength;
}

/// A histogram of strengths that also knows which of them fill areas, as labels and a brush's core
/// do, and which only lie along edges or in noise.
class Levels {
 public:
  static constexpr int kTop = 65535;

  /// Reads no further than the first frame that has white on a dark ground.
  explicit Levels(const Clip& strengths) {
    for (int64_t index = 0; index < strengths.frames && !runs_from_dark_to_white(); ++index) {
      add(strengths.frame(index));
    }
  }

  [[nodiscard]] float lowest() const { return lowest_; }
  [[nodiscard]] float highest() const { return highest_; }
  [[nodiscard]] bool runs_from_dark_to_white() const { return lowest_ < 0.3 && highest_ >= kWhite; }

  /// Whether the highest is a whole number in 8 or 16 bits, rather than a probability.
  [[nodiscard]] bool has_whole_top() const {
    const double top = static_cast<double>(highest_) * kTop;
    return std::abs(top - std::round(top)) < 0.01;
  }

  [[nodiscard]] bool has_flat_top() const { return is_flat(level_of(highest_)); }

  /// Whether the levels above the ground are a few small numbers, or nearly all fill areas.
  [[nodiscard]] bool are_labels() const {
    int used = 0;
    int flat = 0;
    for (int level = level_of(lowest_) + 1; level <= kTop; ++level) {
      used += pixels_[level] > 0 ? 1 : 0;
      flat += is_flat(level) ? 1 : 0;
    }
    const bool are_few_and_small = used <= 16 && highest_ < 0.1;
    return used > 0 && (are_few_and_small || flat >= 0.8 * used);
  }

  /// The share of all pixels that lie above the ground and no higher than `limit`.
  [[nodiscard]] double share_up_to(double limit) const {
    const auto first = pixels_.begin() + level_of(lowest_) + 1;
    const auto last = std::max(first, pixels_.begin() + level_of(limit) + 1);
    return static_cast<double>(std::reduce(first, last)) /
           static_cast<double>(std::reduce(pixels_.begin(), pixels_.end()));
  }

 private:
  static int level_of(double strength) {
    return static_cast<int>(std::lround(std::clamp(strength, 0.0, 1.0) * kTop));
  }

  /// A square of 2 x 2 is the smallest area.
  [[nodiscard]] bool is_flat(int level) const {
    return pixels_[level] > 0 && equal_neighbours_[level] >= pixels_[level];
  }

  void add(const Tensor& frame) {
    const std::span<const float> values = frame.values<const float>();
    const size_t width = frame.shape()[1];
    for (size_t i = 0; i < values.size(); ++i) {
      const int level = level_of(values[i]);
      ++pixels_[level];
      if (i % width > 0 && values[i - 1] == values[i]) ++equal_neighbours_[level];
      if (i >= width && values[i - width] == values[i]) ++equal_neighbours_[level];
      lowest_ = std::min(lowest_, values[i]);
      highest_ = std::max(highest_, values[i]);
    }
  }

  std::vector<int64_t> pixels_ = std::vector<int64_t>(kTop + 1);
  std::vector<int64_t> equal_neighbours_ = std::vector<int64_t>(kTop + 1);
  float lowest_ = 1;
  float highest_ = 0;
};

Clip strengths_of(const Clip& mask, MaskUse use) {
  if (mask.frames < 1) fail("the mask has no frames");
  Clip strengths = mask;
  strengths.frame = [mask, use](int64_t index) {
    return strength_of(read_frame(mask, index), use);
  };
  return strengths;
}

template <typename Change>
Clip changed(Clip strengths, Change change) {
  strengths.frame = [read = strengths.frame, change](int64_t index) {
    Tensor frame = read(index);
    std::ranges::transform(frame.values<float>(), frame.values<float>().begin(), change);
    return frame;
  };
  return strengths;
}

Clip all_labels(const Clip& strengths, const Levels& levels) {
  const float ground = levels.lowest() + 0.5F / Levels::kTop;
  return changed(strengths, [ground](float value) { return value > ground ? 1.0F : 0.0F; });
}

Clip stretched(const Clip& strengths, const Levels& levels) {
  const float ground = levels.lowest();
  const float range = levels.highest() - ground;
  return changed(strengths, [ground, range](float value) { return (value - ground) / range; });
}

void note_dark_labels(const Levels& levels, Clip& strengths) {
  const double middle = (levels.lowest() + levels.highest()) / 2;
  if (!levels.are_labels() || levels.share_up_to(middle) <= 0.01) return;
  strengths.notes.emplace_back(
      "the mask has dark labels beside a bright one, and they are left out; paint them alike, or "
      "give an array such as labels > 0");
}

}  // namespace

Clip painted_zone(const Clip& mask, double threshold) {
  Clip strengths = strengths_of(mask, MaskUse::kZone);
  Levels levels(strengths);
  if (levels.lowest() >= kWhite) {
    strengths = strengths_of(mask, MaskUse::kZoneOnWhite);
    levels = Levels(strengths);
  }
  // A segmenter that finds nothing gives small probabilities.
  const bool is_blank = levels.highest() < 0.1 && !levels.has_whole_top();
  if (is_blank || levels.highest() <= levels.lowest()) return strengths;
  const bool is_default = threshold == 0.5;
  if (levels.runs_from_dark_to_white()) {
    if (is_default) note_dark_labels(levels, strengths);
    return strengths;
  }

  // A soft mask holds probabilities, and a threshold of the user's own may allow for a faint one.
  const double place = (threshold - levels.lowest()) / (levels.highest() - levels.lowest());
  const bool threshold_suits = place >= 0 && place < 0.72;
  if (threshold_suits && !(is_default && levels.has_flat_top())) return strengths;
  // The usual palettes of labels reach 128 of 255.
  if (levels.highest() < 0.51 && levels.has_whole_top() && levels.are_labels()) {
    return all_labels(strengths, levels);
  }
  note_dark_labels(levels, strengths);
  if (!levels.has_flat_top()) {
    strengths.notes.push_back(
        fmt::format("the mask only runs from {:.2g} to {:.2g}, so those count as black and white",
                    levels.lowest(), levels.highest()));
  }
  return stretched(strengths, levels);
}

Clip painted_weights(const Clip& mask) {
  Clip strengths = strengths_of(mask, MaskUse::kWeights);
  const Levels levels(strengths);
  // No one means such small whole numbers as weights.
  const bool is_small_and_whole = levels.highest() < 0.05 && levels.has_whole_top();
  if (!is_small_and_whole || levels.highest() <= levels.lowest()) return strengths;
  return levels.are_labels() ? all_labels(strengths, levels) : stretched(strengths, levels);
}

}  // namespace headscope
