#pragma once

#include <string>
#include <vector>

#include "figures/figure_frame.h"

namespace headscope {

/// A line chart. NaN leaves a gap in a curve.
struct Chart {
  struct Curve {
    std::string name;
    std::vector<double> values;       ///< One for each position.
    std::vector<double> errors = {};  ///< Drawn as bars, if there are any.
  };

  std::string x_label;
  std::string y_label;
  std::vector<int> positions;  ///< Ascending.
  std::vector<Curve> curves = {};
};

[[nodiscard]] Drawing draw_chart(const Chart& chart, const FigureFrame& figure_frame,
                                 const PlotOptions& options);

}  // namespace headscope
