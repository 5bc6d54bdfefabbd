// A drawing as pixels.
#include <algorithm>
#include <cmath>

#include "figures/drawing.h"
#include "figures/font.h"

namespace headscope {
namespace {

class Painter {
 public:
  Painter(Pixels& pixels, double scale) : pixels_(pixels), scale_(scale) {}

  void operator()(const Cells& cells) {
    const int left = snap(cells.area.x);
    const int top = snap(cells.area.y);
    const int width = std::max(1, snap(cells.area.x + cells.area.width) - left);
    const int height = std::max(1, snap(cells.area.y + cells.area.height) - top);
    const auto cell_at = [](int pixel, int pixels, int count) {
      return (2 * int64_t{pixel} + 1) * count / (2 * int64_t{pixels});
    };
    std::vector<int64_t> columns;
    for (int x = 0; x < width; ++x) {
      columns.push_back(cell_at(x, width, cells.columns));
    }
    for (int y = std::max(0, top); y < std::min(top + height, pixels_.height); ++y) {
      const auto* row = &cells.colours[cell_at(y - top, height, cells.rows) * cells.columns];
      for (int x = std::max(0, left); x < std::min(left + width, pixels_.width); ++x) {
        const std::optional<Colour>& colour = row[columns[x - left]];
        pixels_.at(x, y) = colour ? *colour : hatching(x, y);
      }
    }
  }

  void operator()(const Line& line) {
    for (size_t i = std::min<size_t>(1, line.points.size() - 1); i < line.points.size(); ++i) {
      const auto [x0, y0] = line.points[i > 0 ? i - 1 : 0];
      const auto [x1, y1] = line.points[i];
      stroke({x0 * scale_, y0 * scale_}, {(x1 - x0) * scale_, (y1 - y0) * scale_},
             line.width * scale_ / 2, line.colour);
    }
  }

  void operator()(const Text& text) {
    const double size = text.size * scale_;
    const double lead = text_width(text.text, size) * static_cast<int>(text.align) / 2;
    if (text.upwards) {
      const int baseline = snap(text.x + text.baseline_offset());
      trace_text(text.text, size, -text.y * scale_ - lead, [&](int x, int y, double coverage) {
        blend(baseline + y, -x - 1, text.colour, coverage);
      });
      return;
    }
    const int baseline = snap(text.y + text.baseline_offset());
    trace_text(text.text, size, text.x * scale_ - lead, [&](int x, int y, double coverage) {
      blend(x, baseline + y, text.colour, coverage);
    });
  }

 private:
  [[nodiscard]] int snap(double position) const {
    return static_cast<int>(std::lround(position * scale_));
  }

  /// Stripes, because every plain colour is in some colour map.
  [[nodiscard]] Colour hatching(int x, int y) const {
    constexpr Colour kStripe = {160, 167, 179};
    constexpr Colour kGround = {238, 240, 243};
    return static_cast<int>((x + y) / scale_) % 6 < 2 ? kStripe : kGround;
  }

  void blend(int x, int y, Colour colour, double coverage) {
    if (coverage <= 0 || x < 0 || y < 0 || x >= pixels_.width || y >= pixels_.height) return;
    pixels_.at(x, y) = mix(pixels_.at(x, y), colour, std::min(coverage, 1.0));
  }

  /// A pixel is covered by how far its centre lies inside the stroke.
  void stroke(std::array<double, 2> start, std::array<double, 2> step, double radius,
              Colour colour) {
    const double squared_length = std::max(step[0] * step[0] + step[1] * step[1], 1e-12);
    const auto span_along = [&](int axis) {
      return std::pair(
          static_cast<int>(start.at(axis) + std::min(step.at(axis), 0.0) - radius - 1),
          static_cast<int>(start.at(axis) + std::max(step.at(axis), 0.0) + radius + 1));
    };
    const auto [left, right] = span_along(0);
    const auto [top, bottom] = span_along(1);
    for (int y = top; y <= bottom; ++y) {
      for (int x = left; x <= right; ++x) {
        const double across = x + 0.5 - start[0];
        const double down = y + 0.5 - start[1];
        const double along =
            std::clamp((across * step[0] + down * step[1]) / squared_length, 0.0, 1.0);
        const double distance = std::hypot(across - along * step[0], down - along * step[1]);
        blend(x, y, colour, radius + 0.5 - distance);
      }
    }
  }

  Pixels& pixels_;
  double scale_;
};

}  // namespace

Pixels rasterize(const Drawing& drawing, double scale) {
  const double width = std::max(1.0, std::round(drawing.width * scale));
  const double height = std::max(1.0, std::round(drawing.height * scale));
  check_picture_size(width, height);
  Pixels pixels(static_cast<int>(width), static_cast<int>(height), kPaper);
  Painter painter(pixels, scale);
  for (const auto& mark : drawing.marks) {
    std::visit(painter, mark);
  }
  return pixels;
}

}  // namespace headscope
