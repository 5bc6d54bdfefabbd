#include "figures/drawing.h"

#include <algorithm>
#include <cmath>

#include "core/fail.h"

namespace headscope {
namespace {

void shift(Cells& cells, double x, double y) {
  cells.area.x += x;
  cells.area.y += y;
}

void shift(Line& line, double x, double y) {
  for (auto& point : line.points) {
    point = {point[0] + x, point[1] + y};
  }
}

void shift(Text& text, double x, double y) {
  text.x += x;
  text.y += y;
}

}  // namespace

void Drawing::outline(const Rectangle& area, Colour colour) {
  fill({area.x - 1, area.y - 1, area.width + 2, 1}, colour);
  fill({area.x - 1, area.y + area.height, area.width + 2, 1}, colour);
  fill({area.x - 1, area.y, 1, area.height}, colour);
  fill({area.x + area.width, area.y, 1, area.height}, colour);
}

void Drawing::place(Drawing part, double x, double y) {
  // Whole pixels keep all cells the same size.
  x = std::round(x);
  y = std::round(y);
  for (auto& mark : part.marks) {
    std::visit([&](auto& one) { shift(one, x, y); }, mark);
    marks.push_back(std::move(mark));
  }
  width = std::max(width, x + part.width);
  height = std::max(height, y + part.height);
}

Colour mix(Colour from, Colour to, double share) {
  const auto channel = [share](uint8_t a, uint8_t b) {
    return static_cast<uint8_t>(std::lround(a + (b - a) * share));
  };
  return {channel(from.red, to.red), channel(from.green, to.green), channel(from.blue, to.blue)};
}

void check_picture_size(double width, double height) {
  constexpr double kMaxPixels = 400e6;
  if (width * height <= kMaxPixels) return;
  fail(
      "the picture would be {:.0f} x {:.0f} pixels, over the limit of {:.0f} million; choose fewer "
      "heads or frames, or smaller cells",
      width, height, kMaxPixels / 1e6);
}

}  // namespace headscope
