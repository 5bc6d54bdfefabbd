#include "sweep/effects.h"

#include <cmath>

#include "core/fail.h"
#include "core/numbers.h"

namespace headscope::sweeping {
namespace {

/// With a mean of 0. Ties share theirs.
std::vector<double> centred_ranks(const std::vector<double>& values) {
  std::vector<double> sorted = values;
  std::ranges::sort(sorted);
  std::vector<double> ranks;
  for (const double value : values) {
    const auto [first, end] = std::equal_range(sorted.begin(), sorted.end(), value);
    ranks.push_back(static_cast<double>((first - sorted.begin()) - (sorted.end() - end)));
  }
  return ranks;
}

}  // namespace

double relative_distance(const std::vector<double>& a, const std::vector<double>& b) {
  if (a.size() != b.size()) return 1;
  double apart = 0;
  double size = 0;
  for (size_t i = 0; i < a.size(); ++i) {
    if (std::isfinite(a[i]) != std::isfinite(b[i])) return 1;
    if (!std::isfinite(a[i])) continue;
    apart = std::hypot(apart, a[i] - b[i]);
    size = std::hypot(size, a[i]);
  }
  return apart == 0 ? 0 : apart / size;
}

SweepResult::Effect effect_of(std::vector<double> by_seed) {
  const auto count = static_cast<double>(by_seed.size());
  const double mean = std::accumulate(by_seed.begin(), by_seed.end(), 0.0) / count;
  double squares = 0;
  for (const double value : by_seed) {
    squares += (value - mean) * (value - mean);
  }
  return {mean, count > 1 ? std::sqrt(squares / (count - 1)) : kNaN, std::move(by_seed)};
}

void check_distance(double distance, const std::string& what) {
  constexpr double kLargestDrift = 0.1;
  if (distance <= kLargestDrift) return;
  fail(
      "{} is about {:.0f}% off what an earlier call or another process got; make the seed alone "
      "decide all that is random, or if the sweep has changed, give journal= another name",
      what, 100 * distance);
}

double rank_correlation(const std::vector<double>& a, const std::vector<double>& b) {
  const auto dot = [](const std::vector<double>& x, const std::vector<double>& y) {
    return std::inner_product(x.begin(), x.end(), y.begin(), 0.0);
  };
  const auto [x, y] = std::pair(centred_ranks(a), centred_ranks(b));
  const double size = std::sqrt(dot(x, x) * dot(y, y));
  return size > 0 ? dot(x, y) / size : kNaN;
}

}  // namespace headscope::sweeping
