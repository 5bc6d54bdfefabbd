#pragma once

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <limits>
#include <numeric>
#include <optional>
#include <vector>

namespace headscope {

inline constexpr float kNaN = std::numeric_limits<float>::quiet_NaN();
inline constexpr float kInfinity = std::numeric_limits<float>::infinity();

constexpr int64_t ceil_div(int64_t value, int64_t divisor) {
  return (value + divisor - 1) / divisor;
}

constexpr int64_t round_up(int64_t value, int64_t multiple) {
  return ceil_div(value, multiple) * multiple;
}

/// 0, 1, ..., count - 1.
inline std::vector<int> all_indices(int64_t count) {
  std::vector<int> indices(count);
  std::iota(indices.begin(), indices.end(), 0);
  return indices;
}

template <typename Range, typename Value>
std::optional<int64_t> index_of(const Range& range, const Value& value) {
  const auto found = std::find(std::begin(range), std::end(range), value);
  if (found == std::end(range)) return std::nullopt;
  return found - std::begin(range);
}

template <typename Range, typename Value>
bool contains(const Range& range, const Value& value) {
  return index_of(range, value).has_value();
}

template <typename T>
void sort_unique(std::vector<T>& values) {
  std::sort(values.begin(), values.end());
  values.erase(std::unique(values.begin(), values.end()), values.end());
}

}  // namespace headscope
