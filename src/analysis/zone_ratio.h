#pragma once

#include <cmath>
#include <span>

#include "headscope/zone.h"

/// What a map has in a zone, against what it has on the whole grid.
namespace headscope {

/// Below this mean a query map is flat but for rounding, and a ratio of it would be noise.
inline constexpr double kFlatQueryMap = 1e-4;

/// A mean that passes over NaN. It is NaN itself until it has a value.
class KnownMean {
 public:
  void add(double value) {
    if (std::isnan(value)) return;
    sum_ += value;
    ++count_;
  }

  [[nodiscard]] double value() const { return sum_ / static_cast<double>(count_); }
  [[nodiscard]] int64_t count() const { return count_; }

 private:
  double sum_ = 0;
  int64_t count_ = 0;
};

[[nodiscard]] inline double mean_on_grid(std::span<const float> map, const TokenLayout& layout) {
  KnownMean mean;
  for (const float value : map.subspan(layout.extra_before, layout.grid_tokens())) {
    mean.add(value);
  }
  return mean.value();
}

[[nodiscard]] inline double mean_in_zone(std::span<const float> map, const Zone& zone) {
  KnownMean mean;
  for (const int token : zone.tokens) {
    mean.add(map[token]);
  }
  return mean.value();
}

[[nodiscard]] inline double key_ratio(const Tensor& map, const Zone& zone) {
  const std::span<const float> values = map.values<const float>();
  return mean_in_zone(values, zone) / mean_on_grid(values, zone.layout);
}

[[nodiscard]] inline double query_ratio(const Tensor& map, const Zone& zone) {
  const std::span<const float> values = map.values<const float>();
  const double overall = mean_on_grid(values, zone.layout);
  return overall < kFlatQueryMap ? 1 : mean_in_zone(values, zone) / overall;
}

}  // namespace headscope
