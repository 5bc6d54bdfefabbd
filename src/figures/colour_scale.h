#pragma once

#include <array>
#include <optional>
#include <string_view>
#include <vector>

#include "headscope/pixels.h"

namespace headscope {

class ColourMap {
 public:
  static constexpr int kLevels = 256;

  explicit ColourMap(std::string_view name);

  /// `share` runs from 0 to 1.
  [[nodiscard]] Colour at(double share) const;
  [[nodiscard]] const std::array<Colour, kLevels>& levels() const { return levels_; }

  /// The colours from `share` on, spread over all levels.
  [[nodiscard]] ColourMap from(double share) const;

  /// Whether its middle stands for a neutral value.
  [[nodiscard]] bool diverges() const { return diverges_; }

 private:
  std::array<Colour, kLevels> levels_;
  bool diverges_ = false;
};

/// The values that a colour map spans. Those beyond take the colour of its ends.
struct ValueRange {
  double low = 0;
  double high = 0;
  bool cut_low = false;  ///< Whether there are values beyond.
  bool cut_high = false;
  bool is_empty = false;

  /// From the lowest value to the percentile, or as far to either side of `centre`.
  [[nodiscard]] static ValueRange of(std::vector<float> values, double percentile,
                                     std::optional<double> centre = {});

  /// True if only rounding tells the values apart.
  [[nodiscard]] bool is_flat() const;
  [[nodiscard]] double share(double value) const;
};

/// Nothing for NaN.
[[nodiscard]] std::optional<Colour> colour_of(double value, const ValueRange& range,
                                              const ColourMap& map);

}  // namespace headscope
