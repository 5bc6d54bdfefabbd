// From boxes and pictures to tokens.
#include <cmath>
#include <locale>
#include <sstream>

#include "core/fail.h"
#include "core/numbers.h"
#include "core/text.h"
#include "headscope/zone.h"
#include "images/frames.h"

namespace headscope {
namespace {

constexpr int64_t kPixelsPerToken = 32;
constexpr int64_t kFewTokens = 4;
constexpr double kDim = 0.9;

/// The share of each token of one frame that a mask covers.
using Coverage = std::vector<double>;

Coverage cover_with_box(const Box& box, const TokenLayout& layout) {
  if (!(box.left < box.right && box.top < box.bottom) || std::isinf(box.right + box.bottom)) {
    fail("the box {},{},{},{} has no area; give left,top,right,bottom", box.left, box.top,
         box.right, box.bottom);
  }
  std::array<int64_t, 2> size = {1, 1};
  if (box.right > 1 || box.bottom > 1) {
    size = box.frame_size.value_or(
        std::array{layout.columns * kPixelsPerToken, layout.rows * kPixelsPerToken});
  }
  const auto overlap = [](double begin, double end, int64_t extent, int64_t cell, int64_t cells) {
    const auto in_cells = [&](double edge) {
      return edge * static_cast<double>(cells) / static_cast<double>(extent) -
             static_cast<double>(cell);
    };
    return std::clamp(in_cells(end), 0.0, 1.0) - std::clamp(in_cells(begin), 0.0, 1.0);
  };
  Coverage coverage;
  for (int64_t row = 0; row < layout.rows; ++row) {
    for (int64_t column = 0; column < layout.columns; ++column) {
      coverage.push_back(overlap(box.top, box.bottom, size[1], row, layout.rows) *
                         overlap(box.left, box.right, size[0], column, layout.columns));
    }
  }
  return coverage;
}

/// For the first `frames` frames of the grid, or one for all if the clip is an image.
std::vector<Coverage> cover_with_clip(const Clip& clip, const TokenLayout& layout, int64_t frames,
                                      double threshold, std::vector<std::string>& notes) {
  const bool in_pixel_frames = clip.frames == pixel_frames(layout.frames);
  if (clip.frames != 1 && clip.frames != layout.frames && !in_pixel_frames) {
    fail("the mask has {} frames; a grid of {} takes 1, {} or {}", clip.frames, layout.describe(),
         layout.frames, pixel_frames(layout.frames));
  }
  std::vector<Coverage> coverages;
  int64_t next = 0;
  float strongest = 0;
  for (int64_t frame = 0; frame < std::min(frames, clip.frames); ++frame) {
    const int64_t count = in_pixel_frames && frame > 0 ? kFramesPerLatent : 1;
    Coverage& coverage = coverages.emplace_back(layout.frame_tokens());
    for (const int64_t end = next + count; next < end; ++next) {
      const Tensor image = read_frame(clip, next);
      if (next == 0) note_stretch("the mask", image, layout, notes);
      const Tensor strength = mask_strength(image, Colours::kBrightest);
      strongest = std::max(strongest, std::ranges::max(strength.values<const float>()));
      const Tensor reduced = resize_by_area(strength, layout.rows, layout.columns);
      for (size_t i = 0; i < coverage.size(); ++i) {
        coverage[i] += reduced.values<const float>()[i] / static_cast<double>(count);
      }
    }
  }
  if (strongest < std::min(kDim, 1.4 * threshold)) {
    notes.push_back(
        fmt::format("the mask is no brighter than {:.2g}, so the zone is smaller than "
                    "it looks; give threshold={:.2g}",
                    strongest, strongest / 2));
  }
  return coverages;
}

std::optional<double> parse_number(std::string_view text) {
  std::istringstream stream{std::string(text)};
  stream.imbue(std::locale::classic());
  double value = 0;
  return stream >> value && stream.eof() ? std::optional(value) : std::nullopt;
}

}  // namespace

Box parse_box(std::string_view edges, const std::optional<std::string>& frame_size) {
  std::vector<std::optional<double>> numbers;
  const std::string plain = normalize_typed(edges);
  for (const std::string_view part : split(plain, ", \t()[]")) {
    numbers.push_back(parse_number(part));
  }
  if (numbers.size() != 4 || contains(numbers, std::nullopt)) {
    fail(
        "cannot read the box '{}'; write left,top,right,bottom in pixels or as shares of the "
        "frame, such as 0.25,0,0.75,0.5",
        excerpt(edges));
  }
  Box box{*numbers[0], *numbers[1], *numbers[2], *numbers[3]};
  if (!frame_size) return box;
  const std::optional<std::vector<int>> size = parse_indices(*frame_size, "x, ()[]");
  if (!size || size->size() != 2 || contains(*size, 0)) {
    fail("cannot read frame_size='{}'; write width x height, such as 1280x720",
         excerpt(*frame_size));
  }
  box.frame_size = {size->at(0), size->at(1)};
  return box;
}

Zone make_zone(const ZoneMask& mask, const TokenLayout& layout) {
  if (!(mask.threshold >= 0 && mask.threshold < 1)) {
    fail("threshold={} must be at least 0 and below 1", mask.threshold);
  }
  Zone zone{.layout = layout};
  if (!mask.aggregate_time) zone.layout.frames = 1;
  const std::vector<Coverage> coverages =
      std::holds_alternative<Box>(mask.shape)
          ? std::vector<Coverage>{cover_with_box(std::get<Box>(mask.shape), layout)}
          : cover_with_clip(std::get<Clip>(mask.shape), layout, zone.layout.frames, mask.threshold,
                            zone.notes);

  // Keeps a token that is covered exactly to the threshold out, whatever the rounding.
  constexpr double kRounding = 1e-7;
  double most = 0;
  for (int64_t frame = 0; frame < zone.layout.frames; ++frame) {
    const Coverage& coverage = coverages[coverages.size() == 1 ? 0 : frame];
    for (int64_t i = 0; i < layout.frame_tokens(); ++i) {
      const double share = mask.invert ? 1 - coverage[i] : coverage[i];
      most = std::max(most, share);
      if (share > mask.threshold + kRounding) {
        zone.tokens.push_back(static_cast<int>(layout.token_at({.frame = frame}) + i));
      }
    }
  }
  if (zone.tokens.empty()) {
    fail(
        "the zone is empty: on a grid of {} the mask covers no token by more than {:.2g}; enlarge "
        "it, or lower threshold={}",
        layout.describe(), most, mask.threshold);
  }
  if (std::ssize(zone.tokens) < kFewTokens * zone.layout.frames) {
    zone.notes.push_back(
        fmt::format("the zone has under {} tokens a frame, so its ratios are noisy", kFewTokens));
  }
  if (std::ssize(zone.tokens) == zone.layout.grid_tokens()) {
    zone.notes.emplace_back("the zone covers the whole video");
  }
  return zone;
}

}  // namespace headscope
