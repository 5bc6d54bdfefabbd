#pragma once

#include <array>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "headscope/pixels.h"

/// What a picture is made of, before it becomes pixels or SVG. y runs downwards.
namespace headscope {

inline constexpr Colour kPaper = {255, 255, 255};
inline constexpr Colour kInk = {27, 31, 39};
inline constexpr Colour kMutedInk = {93, 102, 117};
inline constexpr Colour kFaintInk = {226, 229, 234};

struct Rectangle {
  double x = 0;
  double y = 0;
  double width = 0;
  double height = 0;
};

/// A grid of colours stretched over a rectangle. Cells without one are hatched.
struct Cells {
  Rectangle area;
  int columns = 1;
  int rows = 1;
  std::vector<std::optional<Colour>> colours;
};

/// Has round ends, so a line with one point is a dot.
struct Line {
  std::vector<std::array<double, 2>> points;
  Colour colour = kInk;
  double width = 1;
};

enum class Align { kStart, kMiddle, kEnd };

struct Text {
  double x = 0;
  double y = 0;  ///< Of the middle of a digit.
  std::string text;
  double size = 12;
  Align align = Align::kStart;
  Colour colour = kInk;
  bool upwards = false;  ///< Turned about its point to read from the bottom.

  [[nodiscard]] double baseline_offset() const { return 0.36 * size; }
};

struct Drawing {
  double width = 0;
  double height = 0;
  std::vector<std::variant<Cells, Line, Text>> marks;

  template <typename Mark>
  void add(Mark mark) {
    marks.emplace_back(std::move(mark));
  }

  void fill(const Rectangle& area, Colour colour) { add(Cells{area, 1, 1, {colour}}); }
  void outline(const Rectangle& area, Colour colour);

  /// Adds another drawing with its corner at (x, y), and grows to hold it.
  void place(Drawing part, double x, double y);
};

[[nodiscard]] Colour mix(Colour from, Colour to, double share);

/// Refuses a size that would take too much memory.
void check_picture_size(double width, double height);

[[nodiscard]] Pixels rasterize(const Drawing& drawing, double scale);
[[nodiscard]] std::string to_svg(const Drawing& drawing);

}  // namespace headscope
