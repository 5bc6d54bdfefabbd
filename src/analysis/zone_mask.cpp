// From boxes and pictures to tokens.
#include "analysis/zone_mask.h"

#include <cmath>
#include <locale>
#include <numeric>
#include <sstream>

#include "core/fail.h"
#include "core/numbers.h"
#include "core/text.h"
#include "images/frames.h"
#include "images/painted.h"

namespace headscope {
namespace {

constexpr int64_t kFewTokens = 4;

/// The share of each token of one frame that a mask covers.
using Coverage = std::vector<double>;

Coverage cover_with_box(const Box& box, const TokenLayout& layout) {
  if (!(box.left < box.right && box.top < box.bottom) || std::isinf(box.right + box.bottom)) {
    fail("the box {},{},{},{} has no area; give left,top,right,bottom", box.left, box.top,
         box.right, box.bottom);
  }
  std::array<int64_t, 2> size = {1, 1};
  if (box.right > 1 || box.bottom > 1) {
    const int64_t pixels = layout.compression.pixels;
    size = box.frame_size.value_or(std::array{layout.columns * pixels, layout.rows * pixels});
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

/// How many of a clip's frames make one latent frame.
int64_t frames_in_latent(const Clip& clip, const TokenLayout& layout, int64_t latent) {
  if (clip.frames == 1) return 1;
  if (const auto found = compression_of(clip.frames, layout)) return found->frames_in(latent);
  fail("the mask has {} frames; a grid of {} takes 1, {} or {}", clip.frames, layout.describe(),
       layout.frames, pixel_frames(layout));
}

/// For the first `frames` frames of the grid, or one for all if the clip is an image.
std::vector<Coverage> cover_with_clip(const ZoneMask& mask, const TokenLayout& layout,
                                      int64_t frames, std::vector<std::string>& notes) {
  const Clip fitted = fit_length("the mask", std::get<Clip>(mask.shape), layout);
  frames_in_latent(fitted, layout, 0);  // Refuses a wrong length before anything is decoded.
  const Clip clip = mask.is_soft ? painted_weights(fitted) : painted_zone(fitted, mask.threshold);
  notes = clip.notes;
  std::vector<Coverage> coverages;
  int64_t next = 0;
  for (int64_t frame = 0; frame < std::min(frames, clip.frames); ++frame) {
    const int64_t count = frames_in_latent(clip, layout, frame);
    Coverage& coverage = coverages.emplace_back(layout.frame_tokens());
    for (const int64_t end = next + count; next < end; ++next) {
      const Tensor strength = clip.frame(next);
      if (next == 0) note_stretch("the mask", strength, layout, notes);
      const Tensor reduced = resize_by_area(strength, layout.rows, layout.columns);
      for (size_t i = 0; i < coverage.size(); ++i) {
        coverage[i] += reduced.values<const float>()[i] / static_cast<double>(count);
      }
    }
  }
  return coverages;
}

std::vector<Coverage> cover(const ZoneMask& mask, const TokenLayout& layout, int64_t frames,
                            std::vector<std::string>& notes) {
  std::vector<Coverage> coverages =
      std::holds_alternative<Box>(mask.shape)
          ? std::vector<Coverage>{cover_with_box(std::get<Box>(mask.shape), layout)}
          : cover_with_clip(mask, layout, frames, notes);
  for (Coverage& coverage : coverages) {
    for (double& share : coverage) {
      if (mask.invert) share = 1 - share;
    }
  }
  return coverages;
}

/// For each frame, the places that are covered by more than the threshold.
std::vector<std::vector<int>> covered_places(const std::vector<Coverage>& coverages,
                                             double threshold) {
  // Keeps a token that is covered exactly to the threshold out, whatever the rounding.
  constexpr double kRounding = 1e-7;
  std::vector<std::vector<int>> places;
  for (const Coverage& coverage : coverages) {
    std::vector<int>& of_frame = places.emplace_back(all_indices(std::ssize(coverage)));
    std::erase_if(of_frame, [&](int place) { return coverage[place] <= threshold + kRounding; });
  }
  return places;
}

/// Gives a subject that is too small for the threshold the token that it covers most, in each frame
/// that shows it. Returns whether any frame needed that.
bool place_small_subject(const std::vector<Coverage>& coverages, double least_area,
                         std::vector<std::vector<int>>& places) {
  std::vector<double> areas;
  for (const Coverage& coverage : coverages) {
    areas.push_back(std::reduce(coverage.begin(), coverage.end()));
  }
  // Lying across a corner, even two tokens' area covers none by more than half.
  const bool is_nowhere =
      std::ranges::all_of(places, [](const auto& some) { return some.empty(); });
  const double largest = std::ranges::max(areas);
  if (largest < least_area || largest > (is_nowhere ? 2.001 : 1)) return false;
  bool was_needed = false;
  for (size_t frame = 0; frame < places.size(); ++frame) {
    if (!places[frame].empty() || areas[frame] < 0.1 * largest) continue;
    const Coverage& coverage = coverages[frame];
    const auto best = std::ranges::max_element(coverage);
    if (*best < 0.1 * areas[frame]) continue;  // A faint haze, and no subject.
    places[frame] = {static_cast<int>(best - coverage.begin())};
    was_needed = true;
  }
  return was_needed;
}

/// Whether the mask may well show the opposite of what was meant.
bool looks_inverted(const ZoneMask& mask, const Zone& zone) {
  constexpr double kMost = 0.6;
  const auto share =
      static_cast<double>(zone.tokens.size()) / static_cast<double>(zone.layout.grid_tokens());
  return std::holds_alternative<Clip>(mask.shape) && !mask.invert && share > kMost;
}

std::optional<double> parse_number(std::string_view text) {
  std::istringstream stream{std::string(text)};
  stream.imbue(std::locale::classic());
  double value = 0;
  return stream >> value && stream.eof() ? std::optional(value) : std::nullopt;
}

}  // namespace

std::array<int64_t, 2> parse_frame_size(std::string_view text) {
  const std::optional<std::vector<int>> size = parse_indices(text, "x, ()[]");
  if (!size || size->size() != 2 || contains(*size, 0)) {
    fail("cannot read frame_size='{}'; write width x height, such as 1280x720", excerpt(text));
  }
  return {size->at(0), size->at(1)};
}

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
  if (frame_size) box.frame_size = parse_frame_size(*frame_size);
  return box;
}

Zone zone_to_edit(const ZoneMask& mask, const TokenLayout& layout) {
  if (!(mask.threshold >= 0 && mask.threshold < 1)) {
    fail("threshold={} must be at least 0 and below 1", mask.threshold);
  }
  Zone zone{.layout = layout};
  if (!mask.aggregate_time) zone.layout.frames = 1;
  const std::vector<Coverage> coverages = cover(mask, layout, zone.layout.frames, zone.notes);
  double most = 0;
  for (const Coverage& coverage : coverages) {
    most = std::max(most, std::ranges::max(coverage));
  }

  std::vector<std::vector<int>> places = covered_places(coverages, mask.threshold);
  // A box of about one pixel is a slip of its units.
  const double least_area = std::holds_alternative<Box>(mask.shape) ? 3e-3 : 1e-4;
  if (place_small_subject(coverages, least_area, places)) {
    zone.notes.emplace_back(
        "the mask is too small to fill a token, so the zone is the token that it covers most");
  }
  for (int64_t frame = 0; frame < zone.layout.frames; ++frame) {
    for (const int place : places[places.size() == 1 ? 0 : frame]) {
      zone.tokens.push_back(static_cast<int>(layout.token_at({.frame = frame}) + place));
    }
  }
  if (zone.tokens.empty()) {
    fail(
        "the zone is empty: on a grid of {} the mask covers no token by more than {:.2g}; enlarge "
        "it, or lower threshold={}",
        layout.describe(), most, mask.threshold);
  }
  if (looks_inverted(mask, zone)) {
    const int64_t percent = 100 * std::ssize(zone.tokens) / zone.layout.grid_tokens();
    zone.notes.push_back(fmt::format(
        "the zone covers {} video; it is the mask's bright or opaque part, so if you painted the "
        "dark or transparent part, set invert (in ComfyUI, add Invert Mask)",
        percent == 100 ? "the whole" : fmt::format("{}% of the", percent)));
  }
  return zone;
}

std::vector<float> zone_weights(const ZoneMask& mask, const TokenLayout& grid,
                                std::vector<std::string>& notes) {
  std::vector<float> weights(grid.grid_tokens());
  if (!mask.is_soft) {
    const Zone zone = zone_to_edit(mask, grid.grid());
    std::ranges::copy(zone.notes, std::back_inserter(notes));
    for (const int token : zone.tokens) {
      weights[token] = 1;
    }
    return weights;
  }
  const int64_t frames = mask.aggregate_time ? grid.frames : 1;
  std::vector<std::string> own_notes;
  const std::vector<Coverage> coverages = cover(mask, grid, frames, own_notes);
  std::ranges::copy(own_notes, std::back_inserter(notes));
  // Resizing leaves a token that is wholly inside a hair under 1.
  const auto rounded = [](double share) {
    return static_cast<float>(std::clamp(std::round(share * 0x1p20) / 0x1p20, 0.0, 1.0));
  };
  for (int64_t frame = 0; frame < frames; ++frame) {
    std::ranges::transform(coverages[coverages.size() == 1 ? 0 : frame],
                           weights.begin() + frame * grid.frame_tokens(), rounded);
  }
  if (std::ranges::max(weights) == 0) fail("the zone is empty: its mask covers nothing");
  return weights;
}

Zone make_zone(const ZoneMask& mask, const TokenLayout& layout) {
  Zone zone = zone_to_edit(mask, layout);
  if (std::ssize(zone.tokens) < kFewTokens * zone.layout.frames) {
    zone.notes.push_back(
        fmt::format("the zone has under {} tokens a frame, so its ratios are noisy", kFewTokens));
  }
  if (std::ssize(zone.tokens) == zone.layout.grid_tokens() && !looks_inverted(mask, zone)) {
    zone.notes.emplace_back("the zone covers the whole video");
  }
  return zone;
}

}  // namespace headscope
