#include "figures/figure_frame.h"

#include <algorithm>
#include <cmath>

#include "core/fail.h"
#include "core/text.h"
#include "figures/font.h"

namespace headscope {
namespace {

constexpr double kTitleSize = 16;
constexpr double kCaptionSize = 11.5;
constexpr double kLineSpacing = 1.45;

/// Both ends, so that the range can be read off, and round numbers clear of them.
std::vector<Tick> bar_ticks(const ValueRange& range, double height, double text_size) {
  if (range.is_flat()) return {{range.low, fmt::format("{:.4g}", range.low)}};
  const double span = range.high - range.low;
  const double magnitude = std::max(std::abs(range.low), std::abs(range.high));
  const int digits = 3 + std::max(0, static_cast<int>(std::log10(magnitude / span)));
  const auto end = [&](double value, const char* sign) {
    return Tick{value, fmt::format("{}{:.{}g}", sign, value, std::abs(value) < 1e3 ? digits : 6)};
  };
  std::vector<Tick> ticks = round_ticks(range.low, range.high, height / (4 * text_size));
  std::erase_if(ticks, [&](const Tick& tick) {
    return std::min(tick.value - range.low, range.high - tick.value) / span * height <
           1.3 * text_size;
  });
  ticks.push_back(end(range.low, range.cut_low ? "≤ " : ""));
  ticks.push_back(end(range.high, range.cut_high ? "≥ " : ""));
  return ticks;
}

Drawing draw_bar(const ColourBar& bar, double room, double zoom) {
  const double size = kLabelSize * zoom;
  const double width = std::round(14 * zoom);
  const double legend = bar.shows_missing ? 30 * zoom : 0;
  const double least = std::max(100 * zoom, text_width(bar.label, size));
  const double height = std::round(std::max(least, std::min(room - legend, 420 * zoom)));
  Drawing drawing;
  Cells ramp{{0, 0, width, height}, 1, ColourMap::kLevels, {}};
  ramp.colours.assign(bar.map.levels().rbegin(), bar.map.levels().rend());
  if (bar.range.is_flat()) ramp.colours.assign(ColourMap::kLevels, bar.map.at(0.5));
  drawing.outline(ramp.area, kMutedInk);
  drawing.add(std::move(ramp));

  double widest = 0;
  for (Tick& tick : bar_ticks(bar.range, height, size)) {
    replace_all(tick.text, "-", "−");
    const double y = std::round((1 - bar.range.share(tick.value)) * (height + 1)) - 1;
    drawing.fill({width, y, 4 * zoom, 1}, kMutedInk);
    drawing.add(Text{width + 7 * zoom, y + 0.5, tick.text, size});
    widest = std::max(widest, text_width(tick.text, size));
  }
  const double label_x = width + widest + 20 * zoom;
  drawing.add(Text{label_x, height / 2, bar.label, size, Align::kMiddle, kInk, true});
  drawing.width = label_x + size / 2;
  drawing.height = height + legend;

  if (bar.shows_missing) {
    const Rectangle swatch = {0, drawing.height - width, width, width};
    const Text label{width + 7 * zoom, swatch.y + width / 2, "no value", size};
    drawing.add(Cells{swatch, 1, 1, {std::nullopt}});
    drawing.outline(swatch, kMutedInk);
    drawing.add(label);
    drawing.width = std::max(drawing.width, label.x + text_width(label.text, size));
  }
  return drawing;
}

}  // namespace

std::vector<Tick> round_ticks(double low, double high, double count, double least_step) {
  const double wanted = std::max((high - low) / std::max(count, 2.0), least_step);
  const double power = std::pow(10, std::floor(std::log10(wanted)));
  double step = power;
  for (const double multiple : {2, 5, 10}) {
    if (step < wanted * 0.8) step = power * multiple;
  }
  const int decimals = std::max(0, static_cast<int>(std::ceil(-std::log10(step) - 1e-9)));
  std::vector<Tick> ticks;
  for (auto i = static_cast<int64_t>(std::ceil(low / step)); static_cast<double>(i) * step <= high;
       ++i) {
    const double value = static_cast<double>(i) * step;
    const bool tiny = std::max(std::abs(low), std::abs(high)) < 1e-3;
    ticks.push_back(
        {value, tiny ? fmt::format("{:.4g}", value) : fmt::format("{:.{}f}", value, decimals)});
  }
  return ticks;
}

int label_stride(double spacing, double size) {
  int stride = 1;
  while (stride * spacing < size) {
    stride *= 2;
  }
  return stride;
}

Drawing FigureFrame::heading(double width) const {
  const double margin = kFigureMargin * zoom;
  Drawing drawing{width, margin, {}};
  const auto write = [&](std::string_view text, double size, Colour colour) {
    constexpr size_t kLongest = 600;
    for (const std::string& line : wrap_text(excerpt(text, kLongest), size, width - 2 * margin)) {
      drawing.add(Text{margin, drawing.height + size / 2, line, size, Align::kStart, colour});
      drawing.height += size * kLineSpacing;
    }
  };
  write(title, kTitleSize * zoom, kInk);
  write(caption, kCaptionSize * zoom, kMutedInk);
  drawing.height = std::round(drawing.height + 10 * zoom);
  return drawing;
}

Drawing FigureFrame::around(Body body) const {
  const double margin = std::round(kFigureMargin * zoom);
  Drawing content = std::move(body.drawing);
  if (bar) {
    content.place(draw_bar(*bar, body.plot.height, zoom), content.width + margin, body.plot.y);
  }
  const double title_width = std::min(text_width(title, kTitleSize * zoom) + 1, 560 * zoom);
  Drawing page = heading(std::ceil(std::max(content.width, title_width) + 2 * margin));
  page.place(std::move(content), margin, page.height);
  page.height = std::ceil(page.height + margin);
  return page;
}

int checked_option(std::string_view name, int value, int lowest, int highest) {
  if (value < lowest || value > highest) {
    fail("{}={} is out of range; choose from {}-{}", name, value, lowest, highest);
  }
  return value;
}

}  // namespace headscope
