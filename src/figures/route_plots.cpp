// A row for each phrase: its curves over time, and beside them its maps over the frame.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/fail.h"
#include "core/not_captured.h"
#include "core/numbers.h"
#include "core/text.h"
#include "figures/figure_frame.h"
#include "figures/font.h"
#include "steer/gate.h"

namespace headscope {
namespace {

constexpr Colour kRouted = {31, 103, 198};
constexpr Colour kUnrouted = {160, 166, 177};
constexpr double kAxisRoom = 44;
constexpr double kTimelineWidth = 380;
constexpr double kHeadingHeight = 22;
constexpr double kMapGap = 14;
constexpr size_t kMostRows = 64;

/// Values on the grid, reduced both ways.
struct Trace {
  std::string name;
  Colour colour;
  std::vector<float> by_frame;
  std::vector<float> by_place;
};

struct PhraseRow {
  std::string label;
  std::vector<Trace> traces;
};

float mean_of(const std::vector<float>& values) {
  const auto sum = std::accumulate(values.begin(), values.end(), 0.0);
  return values.empty() ? kNaN : static_cast<float>(sum / static_cast<double>(values.size()));
}

/// Queries that were not sampled are NaN, and are passed over.
template <typename Reduce>
Trace trace_of(std::string name, Colour colour, std::span<const float> values,
               const TokenLayout& grid, Reduce reduce) {
  std::vector<std::vector<float>> frames(grid.frames);
  std::vector<std::vector<float>> places(grid.frame_tokens());
  for (int64_t token = 0; token < grid.grid_tokens(); ++token) {
    if (std::isnan(values[token])) continue;
    frames[token / grid.frame_tokens()].push_back(values[token]);
    places[token % grid.frame_tokens()].push_back(values[token]);
  }
  Trace trace{std::move(name), colour, {}, {}};
  std::ranges::transform(frames, std::back_inserter(trace.by_frame), reduce);
  std::ranges::transform(places, std::back_inserter(trace.by_place), reduce);
  return trace;
}

class RowPainter {
 public:
  /// The time axis has `frames_per_unit` of the video's frames in one of its unit.
  RowPainter(const TokenLayout& grid, double frames_per_unit, const PlotOptions& options)
      : grid_(grid),
        frames_per_unit_(frames_per_unit),
        height_(checked_option("cell_size", options.cell_size.value_or(84), 16, 1024)),
        colours_(options.colormap.value_or("viridis")) {}

  [[nodiscard]] Drawing draw(const std::vector<PhraseRow>& rows, const std::string& unit) const {
    Drawing drawing;
    for (const PhraseRow& row : rows) {
      drawing.place(draw_row(row), 0, drawing.height);
    }
    drawing.add(Text{kAxisRoom + kTimelineWidth / 2, drawing.height - 4, unit, kAxisTitleSize,
                     Align::kMiddle});
    drawing.height += 4;
    return drawing;
  }

 private:
  [[nodiscard]] double x_of(int64_t frame) const {
    const auto all = static_cast<double>(grid_.compression.frames_before(grid_.frames));
    return kAxisRoom + kTimelineWidth * static_cast<double>(frame) / all;
  }

  [[nodiscard]] Drawing draw_row(const PhraseRow& row) const {
    std::vector<float> all = {0};
    for (const Trace& trace : row.traces) {
      all.insert(all.end(), trace.by_frame.begin(), trace.by_frame.end());
      all.insert(all.end(), trace.by_place.begin(), trace.by_place.end());
    }
    ValueRange range = ValueRange::of(all, 1);
    if (range.high <= 0) range.high = 1;

    Drawing drawing{kAxisRoom + kTimelineWidth, kHeadingHeight + height_ + 32, {}};
    drawing.add(Text{kAxisRoom, 9, fit_text(row.label, 13, kTimelineWidth), 13});
    draw_axes(range.high, drawing);
    for (const Trace& trace : row.traces) {
      draw_curve(trace, range.high, drawing);
      draw_map(trace, range, drawing);
    }
    draw_scale(range.high, drawing);
    return drawing;
  }

  [[nodiscard]] double y_of(double share) const { return kHeadingHeight + height_ * (1 - share); }

  void draw_axes(double highest, Drawing& drawing) const {
    for (const Tick& tick : round_ticks(0, highest, 3)) {
      const double y = std::round(y_of(tick.value / highest));
      drawing.fill({kAxisRoom, y, kTimelineWidth, 1}, kFaintInk);
      drawing.add(Text{kAxisRoom - 6, y, tick.text, kLabelSize, Align::kEnd, kMutedInk});
    }
    const auto frames = static_cast<double>(grid_.compression.frames_before(grid_.frames));
    const double length = frames / frames_per_unit_;
    for (const Tick& tick : round_ticks(0, length, 7, 1 / frames_per_unit_)) {
      const double x = std::round(kAxisRoom + kTimelineWidth * tick.value / length);
      drawing.fill({x, y_of(0), 1, 4}, kMutedInk);
      drawing.add(Text{x, y_of(0) + 12, tick.text, kLabelSize, Align::kMiddle, kMutedInk});
    }
  }

  /// A step for each latent frame, as wide as the frames that it holds.
  void draw_curve(const Trace& trace, double highest, Drawing& drawing) const {
    Line line{{}, trace.colour, 2};
    for (int64_t frame = 0; frame < grid_.frames; ++frame) {
      if (std::isnan(trace.by_frame[frame])) continue;
      for (const int64_t edge : {frame, frame + 1}) {
        const double x = x_of(grid_.compression.frames_before(edge));
        line.points.push_back({x, y_of(trace.by_frame[frame] / highest)});
      }
    }
    drawing.add(std::move(line));
  }

  void draw_map(const Trace& trace, const ValueRange& range, Drawing& drawing) const {
    const double aspect = static_cast<double>(grid_.columns) / static_cast<double>(grid_.rows);
    const Rectangle area{drawing.width + kMapGap, kHeadingHeight,
                         std::round(height_ * std::clamp(aspect, 0.25, 4.0)), height_};
    Cells cells{area, static_cast<int>(grid_.columns), static_cast<int>(grid_.rows), {}};
    for (const float value : trace.by_place) {
      cells.colours.push_back(colour_of(value, range, colours_));
    }
    drawing.add(std::move(cells));
    drawing.fill({area.x, 10, 10, 2}, trace.colour);
    drawing.add(Text{area.x + 14, 11, trace.name, kLabelSize, Align::kStart, kMutedInk});
    drawing.width = area.x + std::max(area.width, 14 + text_width(trace.name, kLabelSize));
  }

  void draw_scale(double highest, Drawing& drawing) const {
    Cells ramp{{drawing.width + 8, kHeadingHeight, 8, height_}, 1, ColourMap::kLevels, {}};
    ramp.colours.assign(colours_.levels().rbegin(), colours_.levels().rend());
    drawing.add(std::move(ramp));
    const double x = drawing.width + 20;
    drawing.add(Text{x, y_of(1) + 4, fmt::format("{:.2g}", highest), kLabelSize});
    drawing.add(Text{x, y_of(0) - 4, "0", kLabelSize});
    drawing.width = x + 36;
  }

  TokenLayout grid_;
  double frames_per_unit_;
  double height_;
  ColourMap colours_;
};

std::string label_of(const Edit& edit) {
  if (!edit.words.empty()) return edit.words;
  if (edit.kind != EditKind::kRoute) return edit.describe();
  return edit.keys.empty() ? "tokens " + edit.tokens : edit.keys;
}

void check_rows(size_t count) {
  if (count > kMostRows) fail("{} rows are over the limit of {} for a picture", count, kMostRows);
}

Figure figure_of(Drawing body, const FigureFrame& frame, Tensor values) {
  return {.pages = {std::make_shared<Drawing>(frame.around({std::move(body), {}}))},
          .values = std::move(values)};
}

}  // namespace

Figure plot_routes(const Run& run, const Selection& selection, const PlotOptions& options) {
  const auto is_unrouted = [](const auto& array) { return array.first.ends_with(kUnroutedSuffix); };
  const auto has_routes = [&](const auto& entry) {
    return std::ranges::any_of(entry.second.arrays, is_unrouted);
  };
  if (std::ranges::none_of(run.records, has_routes)) {
    fail<NotCaptured>(
        "the run has no routed phrase; capture the attention to the text while routes of words are "
        "applied");
  }
  const Maps maps = mean_over_heads(word_maps(run, {}, selection));
  if (!maps.layout) fail("the run has no grid; give capture grid= or segments=");
  const TokenLayout grid = maps.layout->grid();
  const auto map_named = [&](std::string_view name) {
    const auto found = std::ranges::find(maps.labels, name, &Maps::Label::name);
    if (found == maps.labels.end()) fail("the run lacks the probe '{}'", excerpt(name));
    return maps.values.values<const float>({found - maps.labels.begin()})
        .subspan(maps.layout->extra_before, grid.tokens());
  };

  std::vector<PhraseRow> rows;
  std::vector<float> shares;
  for (const Maps::Label& probe : maps.labels) {
    if (!probe.name.ends_with(kUnroutedSuffix)) continue;
    const std::string phrase = probe.name.substr(0, probe.name.size() - kUnroutedSuffix.size());
    const auto [without, with] =
        std::pair(map_named(probe.name), map_named(phrase + std::string(kRoutedSuffix)));
    rows.push_back({phrase,
                    {trace_of("unrouted", kUnrouted, without, grid, mean_of),
                     trace_of("routed", kRouted, with, grid, mean_of)}});
    shares.insert(shares.end(), without.begin(), without.end());
    shares.insert(shares.end(), with.begin(), with.end());
  }
  check_rows(rows.size());
  const Tensor values(DType::kFloat32, {std::ssize(rows), 2, grid.frames, grid.rows, grid.columns});
  std::ranges::copy(shares, values.values<float>().begin());
  const FigureFrame frame{options.title.value_or("Each phrase's share of the attention"),
                          maps.remarks.caption};
  Figure figure = figure_of(RowPainter(grid, 1, options).draw(rows, "frame"), frame, values);
  figure.notes = maps.remarks.notes;
  return figure;
}

Figure plot_route_plan(const std::vector<Edit>& edits, const TokenLayout& grid, double fps,
                       const PlotOptions& options) {
  grid.validate();
  if (edits.empty()) fail("there is no route to draw");
  if (!(fps > 0 && std::isfinite(fps))) fail("fps={} must be above 0", fps);
  check_rows(edits.size());
  check_picture_size(static_cast<double>(grid.grid_tokens()), static_cast<double>(edits.size()));
  const Tensor values(DType::kFloat32, {std::ssize(edits), grid.frames, grid.rows, grid.columns});
  std::vector<PhraseRow> rows;
  std::vector<std::string> notes;
  for (const Edit& edit : edits) {
    const std::span<float> own = values.values<float>({std::ssize(rows)});
    try {
      std::ranges::copy(Gate(edit).on_grid(grid, fps, notes), own.begin());
    } catch (const UsageError& error) {
      fail("{}: {}", edit.describe(), error.what());
    }
    const auto factor = [&](float gate) {
      if (edit.kind != EditKind::kRoute) return gate;
      return static_cast<float>(std::lerp(edit.outside, edit.weight, static_cast<double>(gate)));
    };
    // Each view shows the moment or the place at which the edit acts most.
    const auto fullest = [&](const auto& gates) { return factor(std::ranges::max(gates)); };
    const char* name = edit.kind == EditKind::kRoute ? "weight" : "applies";
    rows.push_back({label_of(edit), {trace_of(name, kRouted, own, grid, fullest)}});
    std::ranges::transform(own, own.begin(), factor);
  }
  const FigureFrame frame{options.title.value_or("When and where each phrase acts"),
                          "A weight of 1 leaves a phrase as it is, and 0 hides it."};
  Figure figure = figure_of(RowPainter(grid, fps, options).draw(rows, "seconds"), frame, values);
  figure.notes = notes;
  return figure;
}

}  // namespace headscope
