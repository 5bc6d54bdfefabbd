#include "figures/curves.h"

#include <algorithm>
#include <cmath>

#include "core/numbers.h"
#include "figures/font.h"

namespace headscope {
namespace {

/// Okabe and Ito's, which people with any kind of colour vision tell apart; grey for their yellow.
constexpr std::array<Colour, 8> kDistinct = {{{0, 114, 178},
                                              {213, 94, 0},
                                              {0, 158, 115},
                                              {204, 121, 167},
                                              {230, 159, 0},
                                              {86, 180, 233},
                                              {0, 0, 0},
                                              {140, 140, 140}}};

std::vector<Colour> curve_colours(size_t count, const std::optional<std::string>& colormap) {
  if (!colormap && count <= kDistinct.size()) return {kDistinct.begin(), kDistinct.end()};
  const ColourMap map(colormap.value_or("turbo"));
  std::vector<Colour> colours;
  for (size_t i = 0; i < count; ++i) {
    // Many maps end in a colour too pale for white paper.
    colours.push_back(map.at(0.9 * (static_cast<double>(i) + 0.5) / static_cast<double>(count)));
  }
  return colours;
}

Drawing draw_legend(const Chart& chart, const std::vector<Colour>& colours, double height) {
  constexpr double kRowHeight = 16;
  constexpr double kSample = 22;
  std::vector<std::string> names;
  double widest = 0;
  for (const Chart::Curve& curve : chart.curves) {
    names.push_back(fit_text(curve.name, kLabelSize, 140));
    widest = std::max(widest, text_width(names.back(), kLabelSize));
  }
  const int64_t count = std::ssize(names);
  const int64_t columns = ceil_div(count, std::max<int64_t>(1, std::lround(height / kRowHeight)));
  const int64_t rows = ceil_div(count, columns);
  Drawing legend;
  for (int64_t i = 0; i < count; ++i) {
    Drawing entry{kSample + widest, kRowHeight, {}};
    entry.add(Line{{{1, kRowHeight / 2}, {kSample - 7, kRowHeight / 2}}, colours[i], 2.5});
    entry.add(Text{kSample, kRowHeight / 2, names[i], kLabelSize});
    const auto [column, row] = std::div(i, rows);
    legend.place(std::move(entry), static_cast<double>(column) * (kSample + widest + 10),
                 static_cast<double>(row) * kRowHeight);
  }
  return legend;
}

ValueRange value_range(const Chart& chart) {
  std::vector<float> ends;
  for (const Chart::Curve& curve : chart.curves) {
    for (size_t i = 0; i < curve.values.size(); ++i) {
      const double error =
          curve.errors.empty() || std::isnan(curve.errors[i]) ? 0 : curve.errors[i];
      ends.push_back(static_cast<float>(curve.values[i] - error));
      ends.push_back(static_cast<float>(curve.values[i] + error));
    }
  }
  const ValueRange range = ValueRange::of(ends, 1);
  const double room =
      0.05 * (range.is_flat() ? std::max(std::abs(range.high), 1.0) : range.high - range.low);
  return {range.low - room, range.high + room};
}

/// Draws the axes and curves into a rectangle.
class Plot {
 public:
  Plot(const Chart& chart, const ValueRange& values, const Rectangle& area, Drawing& drawing)
      : chart_(chart), values_(values), area_(area), drawing_(drawing) {
    const double first = chart.positions.front();
    const double last = chart.positions.back();
    const double room = first == last ? 0.5 : 0.03 * (last - first);
    positions_ = {first - room, last + room};
  }

  void draw_axes(const std::vector<Tick>& value_ticks) {
    const double bottom = area_.y + area_.height;
    for (const Tick& tick : value_ticks) {
      drawing_.fill({area_.x, std::floor(y_of(tick.value)), area_.width, 1}, kFaintInk);
      drawing_.add(Text{area_.x - 7, y_of(tick.value), tick.text, kLabelSize, Align::kEnd});
    }
    for (const Tick& tick : round_ticks(positions_.low, positions_.high, area_.width / 50, 1)) {
      if (tick.value < 0) continue;
      drawing_.fill({std::floor(x_of(tick.value)), bottom, 1, 5}, kMutedInk);
      drawing_.add(Text{x_of(tick.value), bottom + 14, tick.text, kLabelSize, Align::kMiddle});
    }
    drawing_.outline(area_, kMutedInk);
    drawing_.add(Text{area_.x + area_.width / 2, bottom + 31, chart_.x_label, kAxisTitleSize,
                      Align::kMiddle});
    drawing_.add(Text{kFigureMargin + kAxisTitleSize / 2, area_.y + area_.height / 2,
                      fit_text(chart_.y_label, kAxisTitleSize, area_.height + 40), kAxisTitleSize,
                      Align::kMiddle, kInk, true});
  }

  void draw_curve(const Chart::Curve& curve, Colour colour) {
    const bool room_for_dots = area_.width / static_cast<double>(curve.values.size()) > 12;
    Line line{{}, colour, 1.75};
    const auto end_line = [&] {
      if (!line.points.empty()) drawing_.add(line);
      line.points.clear();
    };
    for (size_t i = 0; i < curve.values.size(); ++i) {
      const double value = curve.values[i];
      if (!std::isfinite(value)) {
        end_line();
        continue;
      }
      const double x = x_of(chart_.positions[i]);
      line.points.push_back({x, y_of(value)});
      if (room_for_dots) drawing_.add(Line{{line.points.back()}, colour, 5});
      if (!curve.errors.empty() && std::isfinite(curve.errors[i])) {
        drawing_.add(
            Line{{{x, y_of(value - curve.errors[i])}, {x, y_of(value + curve.errors[i])}}, colour});
      }
    }
    end_line();
  }

 private:
  [[nodiscard]] double x_of(double position) const {
    return area_.x + area_.width * positions_.share(position);
  }

  [[nodiscard]] double y_of(double value) const {
    return area_.y + area_.height * (1 - std::clamp(values_.share(value), 0.0, 1.0));
  }

  const Chart& chart_;
  ValueRange values_;
  ValueRange positions_;
  Rectangle area_;
  Drawing& drawing_;
};

}  // namespace

Drawing draw_chart(const Chart& chart, const FigureFrame& figure_frame,
                   const PlotOptions& options) {
  constexpr double kBelowPlot = 36 + kFigureMargin;
  constexpr double kLeastPlot = 80;
  const double width = checked_option("width", options.width.value_or(760), 64, 8192);
  const double height = checked_option("height", options.height.value_or(420), 64, 8192);
  const std::vector<Colour> colours = curve_colours(chart.curves.size(), options.colormap);

  // A picture too small for its labels grows.
  Drawing page = figure_frame.heading(std::max(width, 320.0));
  Rectangle area{.y = page.height,
                 .height = std::max(kLeastPlot, height - page.height - kBelowPlot)};
  const ValueRange values = value_range(chart);
  const std::vector<Tick> ticks = round_ticks(values.low, values.high, area.height / 45);
  for (const Tick& tick : ticks) {
    area.x = std::max(area.x, std::ceil(text_width(tick.text, kLabelSize)));
  }
  area.x += kFigureMargin + kAxisTitleSize + 16;
  Drawing legend = draw_legend(chart, colours, area.height + 24);
  const double beside = std::ceil(legend.width) + 2 * kFigureMargin;
  area.width = std::max(2 * kLeastPlot, page.width - area.x - beside);

  Plot plot(chart, values, area, page);
  plot.draw_axes(ticks);
  for (size_t i = 0; i < chart.curves.size(); ++i) {
    plot.draw_curve(chart.curves[i], colours[i]);
  }
  page.place(std::move(legend), area.x + area.width + kFigureMargin, area.y);
  page.width = area.x + area.width + beside;
  page.height = area.y + area.height + kBelowPlot;
  return page;
}

}  // namespace headscope
