// A panel for each map, or a row or curve for each if the tokens have no grid.
#include <cmath>

#include "core/fail.h"
#include "core/numbers.h"
#include "core/text.h"
#include "figures/curves.h"
#include "figures/font.h"
#include "figures/map_views.h"

namespace headscope {
namespace {

constexpr int64_t kMaxMaps = 256;
constexpr int64_t kMaxAudioCurves = 8;
constexpr double kPageWidth = 1200;
constexpr double kLineHeight = 15;
constexpr double kGap = 10;
constexpr double kTickSize = 9.5;
constexpr double kTickRoom = 20;

std::string describe(const ValueRange& range) {
  if (range.is_empty) return "no value";
  // The faintest weight of a sharp head, such as 3e-18, would only be noise beside its peak.
  const double low = std::abs(range.low) < 1e-4 * range.high ? 0 : range.low;
  return fmt::format("{:.3g} to {:.3g}{}", low, range.high, range.cut_high ? "+" : "");
}

/// Lays out the panels of one page.
class PanelPage {
 public:
  PanelPage(const Maps& maps, MapViews& views, std::vector<int> shown, double aspect,
            const PlotOptions& options)
      : maps_(maps), views_(views), shown_(std::move(shown)) {
    const int64_t count = std::ssize(maps.labels);
    const int64_t frames = std::ssize(shown_);
    const int64_t words = count / heads_per_word();
    if (frames > 1) {
      across_ = ceil_div(frames, ceil_div(frames, 8));
    } else if (words > 1 && heads_per_word() > 1 && heads_per_word() <= 8) {
      across_ = heads_per_word();
    } else {
      const int64_t most = count <= 12 ? 4 : 8;
      across_ = ceil_div(count, ceil_div(count, most));
    }
    const double fitting =
        std::min(kPageWidth / static_cast<double>(across_) - kGap, across_ > 1 ? 280.0 : 480.0);
    const auto token_pixels = static_cast<int>(std::min(fitting / aspect, fitting) / views.rows());
    height_ = checked_option(
        "cell_size", options.cell_size.value_or(std::max(1, token_pixels) * views.rows()), 1, 4096);
    width_ = std::max(1.0, std::round(height_ * aspect));
    check_picture_size(width_ * static_cast<double>(count), height_ * static_cast<double>(frames));
  }

  [[nodiscard]] Body draw() {
    const int64_t count = std::ssize(maps_.labels);
    const bool filmstrips = shown_.size() > 1;
    Body body;
    for (int64_t first = 0; first < count; first += filmstrips ? 1 : across_) {
      const double top = body.drawing.height + (first > 0 ? kGap : 0);
      body.drawing.place(filmstrips ? draw_filmstrip(first) : draw_row(first), kTickRoom, top);
    }
    const double headings = kLineHeight * (views_.share_range() && !filmstrips ? 1 : 2);
    body.plot = {0, headings, body.drawing.width, body.drawing.height - headings - kLineHeight};
    return body;
  }

 private:
  [[nodiscard]] int64_t heads_per_word() const {
    return std::ranges::count(maps_.labels, maps_.labels.front().name, &Maps::Label::name);
  }

  [[nodiscard]] double left_of(int64_t column) const {
    return static_cast<double>(column) * (width_ + kGap);
  }

  /// Several maps side by side.
  Drawing draw_row(int64_t first) {
    Drawing row;
    const int64_t count = std::ssize(maps_.labels);
    for (int64_t map = first; map < std::min(first + across_, count); ++map) {
      const Maps::Label& label = maps_.labels[map];
      std::string name = label.describe();
      if (label.block && label.head && text_width(name, kLabelSize) > width_) {
        name = fmt::format("{}:{} {}", *label.block, *label.head, label.name);
      }
      Drawing cell;
      add_heading(cell, name, kInk, width_);
      if (!views_.share_range()) add_range(cell, describe(views_.range(map)));
      cell.place(draw_panel(map, shown_.front(), map == first, map + across_ >= count), 0,
                 cell.height);
      row.place(std::move(cell), left_of(map - first), 0);
    }
    return row;
  }

  /// The frames of one map.
  Drawing draw_filmstrip(int64_t map) {
    std::string name = maps_.labels[map].describe();
    if (!views_.share_range()) name += "  (" + describe(views_.range(map)) + ")";
    Drawing strip;
    add_heading(strip, name, kInk, left_of(across_));
    double top = 0;
    for (int64_t i = 0; i < std::ssize(shown_); ++i) {
      const bool starts_row = i % across_ == 0;
      const bool at_bottom =
          map + 1 == std::ssize(maps_.labels) && i + across_ >= std::ssize(shown_);
      if (starts_row) top = strip.height + (i > 0 ? 2 : 0);
      Drawing cell;
      add_heading(cell, fmt::format("frame {}", views_.frame(shown_[i]).value()), kMutedInk,
                  width_);
      cell.place(draw_panel(map, shown_[i], starts_row, at_bottom), 0, cell.height);
      strip.place(std::move(cell), left_of(i % across_), top);
    }
    return strip;
  }

  /// On two lines over a narrow panel.
  void add_range(Drawing& cell, const std::string& text) const {
    constexpr double kNarrow = 110;
    const size_t second_line = std::min(text.find(" to "), text.size());
    add_heading(cell, width_ < kNarrow ? text.substr(0, second_line) : text, kMutedInk, width_);
    if (width_ < kNarrow) {
      add_heading(cell, std::string(trim(text.substr(second_line))), kMutedInk, width_);
    }
  }

  static void add_heading(Drawing& cell, const std::string& text, Colour colour, double width) {
    cell.add(Text{0, cell.height + 6, fit_text(text, kLabelSize, width + kGap / 2), kLabelSize,
                  Align::kStart, colour});
    cell.height += kLineHeight;
  }

  Drawing draw_panel(int64_t map, int view, bool numbers_rows, bool numbers_columns) {
    Drawing panel{width_, height_, {}};
    panel.add(views_.paint(map, view, {0, 0, width_, height_}));
    const auto x_of = [&](double column) { return (column + 0.5) * width_ / views_.columns(); };
    const auto y_of = [&](double row) { return (row + 0.5) * height_ / views_.rows(); };
    const int down = label_stride(height_ / views_.rows(), 28);
    for (int row = 0; numbers_rows && row < views_.rows(); row += down) {
      panel.add(Text{-4, y_of(row), std::to_string(row), kTickSize, Align::kEnd, kMutedInk});
    }
    const int across = label_stride(width_ / views_.columns(), 32);
    for (int column = 0; numbers_columns && column < views_.columns(); column += across) {
      panel.add(Text{x_of(column), height_ + 9, std::to_string(column), kTickSize, Align::kMiddle,
                     kMutedInk});
      panel.height = height_ + kLineHeight;
    }
    const std::optional<GridPosition>& marker = maps_.marker;
    if (marker && views_.frame(view).value_or(marker->frame) == marker->frame) {
      const std::array centre = {x_of(static_cast<double>(marker->column)),
                                 y_of(static_cast<double>(marker->row))};
      panel.add(Line{{centre}, kPaper, 7});
      panel.add(Line{{centre}, {0, 170, 255}, 4.5});
    }
    return panel;
  }

  const Maps& maps_;
  MapViews& views_;
  std::vector<int> shown_;
  int64_t across_ = 1;
  double width_ = 0;
  double height_ = 0;
};

/// Token names if there are any and they fit, and otherwise numbers. Returns the height taken.
double draw_token_axis(const Maps& maps, const Rectangle& plot, Drawing& drawing) {
  const int64_t tokens = maps.values.shape()[1];
  const double spacing = plot.width / static_cast<double>(tokens);
  const double top = plot.y + plot.height;
  double height = 20;
  if (maps.token_names.empty() || spacing < kLabelSize) {
    for (const Tick& tick : round_ticks(0, static_cast<double>(tokens - 1), plot.width / 60, 1)) {
      drawing.add(Text{plot.x + (tick.value + 0.5) * spacing, top + 11, tick.text, kLabelSize,
                       Align::kMiddle});
    }
    return height;
  }
  const int64_t named = std::min<int64_t>(tokens, std::ssize(maps.token_names));
  for (int64_t token = 0; token < named; ++token) {
    const std::string name = fit_text(maps.token_names[token], kLabelSize, 120);
    const double x = plot.x + (static_cast<double>(token) + 0.5) * spacing;
    drawing.add(Text{x, top + 5, name, kLabelSize, Align::kEnd, kInk, true});
    height = std::max(height, text_width(name, kLabelSize) + 10);
  }
  return height;
}

Body draw_strips(const Maps& maps, MapViews& views, const PlotOptions& options) {
  const double row_height = checked_option("cell_size", options.cell_size.value_or(18), 1, 4096);
  std::vector<std::string> names;
  Body body;
  Rectangle& plot = body.plot;
  for (const Maps::Label& label : maps.labels) {
    names.push_back(fit_text(label.describe(), kLabelSize, 200));
    plot.x = std::max(plot.x, std::ceil(text_width(names.back(), kLabelSize)) + 8);
  }
  plot.width = std::clamp(static_cast<int>(kPageWidth) / views.columns(), 1, 32) * views.columns();
  Drawing& drawing = body.drawing;
  const int stride = label_stride(row_height, kLabelSize);
  for (int64_t map = 0; map < std::ssize(names); ++map) {
    const double middle = plot.height + row_height / 2;
    drawing.add(views.paint(map, 0, {plot.x, plot.height, plot.width, row_height}));
    plot.height += row_height;
    drawing.width = std::max(drawing.width, plot.x + plot.width);
    if (map % stride != 0) continue;
    drawing.add(Text{plot.x - 8, middle, names[map], kLabelSize, Align::kEnd});
    if (views.share_range()) continue;
    const Text range{plot.x + plot.width + 6, middle,   describe(views.range(map)), kTickSize,
                     Align::kStart,           kMutedInk};
    drawing.width = std::max(drawing.width, range.x + text_width(range.text, range.size));
    drawing.add(range);
  }
  drawing.height = plot.height + draw_token_axis(maps, plot, drawing) + kLineHeight;
  drawing.add(Text{plot.x + plot.width / 2, drawing.height - 5, maps.token_kind, kAxisTitleSize,
                   Align::kMiddle});
  return body;
}

Drawing draw_curves(const Maps& maps, const Tensor& values, const PlotOptions& options) {
  Chart chart{maps.token_kind, maps.quantity, all_indices(values.shape()[1])};
  for (int64_t i = 0; i < std::ssize(maps.labels); ++i) {
    const std::span<const float> map = values.values<const float>({i});
    chart.curves.push_back({maps.labels[i].describe(), {map.begin(), map.end()}});
  }
  return draw_chart(chart, {options.title.value_or(maps.title), maps.remarks.caption}, options);
}

/// A prompt takes a few of LTX-2's 1,024 text tokens. The others become one column: their mean.
Maps crop_to_names(const Maps& maps) {
  const int64_t named = std::ssize(maps.token_names);
  Maps cropped = maps;
  cropped.values = Tensor(DType::kFloat32, {std::ssize(maps.labels), named + 1});
  for (int64_t i = 0; i < std::ssize(maps.labels); ++i) {
    const std::span<const float> map = maps.values.values<const float>({i});
    const std::span<const float> rest = map.subspan(named);
    float* last = std::copy_n(map.begin(), named, cropped.values.values<float>({i}).data());
    *last = std::reduce(rest.begin(), rest.end()) / static_cast<float>(rest.size());
  }
  cropped.token_names.push_back(fmt::format("mean of {} more", maps.values.shape()[1] - named));
  return cropped;
}

}  // namespace

Figure plot_maps(const Maps& maps, const PlotOptions& options) {
  if (!maps.token_names.empty() && std::ssize(maps.token_names) < maps.values.shape().back()) {
    return plot_maps(crop_to_names(maps), options);
  }
  if (std::ssize(maps.labels) > kMaxMaps) {
    fail(
        "{} maps are too many for panels; choose at most {} with targets=, blocks= or heads=, or "
        "plot the grid",
        maps.labels.size(), kMaxMaps);
  }
  MapViews views(maps, options, static_cast<int64_t>(kPageWidth));
  Figure figure = views.figure();
  // Audio runs in time, so a few of its maps read best as curves.
  if (!maps.layout && maps.token_kind == "audio token" &&
      std::ssize(maps.labels) <= kMaxAudioCurves) {
    figure.pages = {std::make_shared<Drawing>(draw_curves(maps, figure.values, options))};
    return figure;
  }
  // Once, since a video file is decoded from its start whenever an earlier frame is asked for.
  const double aspect = maps.layout ? views.aspect() : 1;
  for (const std::vector<int>& shown : views.pages()) {
    FigureFrame figure_frame = views.figure_frame(shown);
    if (maps.marker) figure_frame.caption += ". The dot is the query";
    Body body = maps.layout ? PanelPage(maps, views, shown, aspect, options).draw()
                            : draw_strips(maps, views, options);
    figure.pages.push_back(std::make_shared<Drawing>(figure_frame.around(std::move(body))));
  }
  return figure;
}

}  // namespace headscope
