#pragma once

#include <optional>
#include <string>
#include <vector>

#include "figures/colour_scale.h"
#include "figures/drawing.h"
#include "headscope/plots.h"

/// What surrounds every picture: its title, caption, colour bar and legend.
namespace headscope {

inline constexpr double kLabelSize = 11;
inline constexpr double kAxisTitleSize = 12;

struct Tick {
  double value = 0;
  std::string text;
};

/// About `count` round numbers from `low` to `high`, at least `least_step` apart.
[[nodiscard]] std::vector<Tick> round_ticks(double low, double high, double count,
                                            double least_step = 0);

/// Every how many cells of `spacing` pixels there is room for a label of `size`: a power of two.
[[nodiscard]] int label_stride(double spacing, double size);

/// A drawing, and the part of it that holds the data.
struct Body {
  Drawing drawing;
  Rectangle plot;
};

struct ColourBar {
  ColourMap map;
  ValueRange range;
  std::string label;
  bool shows_missing = false;
};

struct FigureFrame {
  std::string title;
  std::string caption;
  std::optional<ColourBar> bar = {};
  double zoom = 1;  ///< Enlarges the text around a large body.

  /// The title and caption alone, with their margin, for a page of this width.
  [[nodiscard]] Drawing heading(double width) const;
  [[nodiscard]] Drawing around(Body body) const;
};

inline constexpr double kFigureMargin = 16;

/// Returns an option's value if it lies in its range.
int checked_option(std::string_view name, int value, int lowest, int highest);

}  // namespace headscope
