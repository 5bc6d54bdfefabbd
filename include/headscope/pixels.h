#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace headscope {

struct Colour {
  uint8_t red = 0;
  uint8_t green = 0;
  uint8_t blue = 0;

  bool operator==(const Colour&) const = default;
};

/// An sRGB picture, row by row from the top.
struct Pixels {
  int width = 0;
  int height = 0;
  std::vector<Colour> colours;

  Pixels(int columns, int rows, Colour fill = {})
      : width(columns), height(rows), colours(static_cast<size_t>(columns) * rows, fill) {}

  [[nodiscard]] Colour& at(int x, int y) { return colours[static_cast<size_t>(y) * width + x]; }
};

}  // namespace headscope
