// Finds a head's threshold. A sampled query's exact numerator and denominator are computed for each
// key block apart, and summed by the level of that block's need. Running sums over the levels then
// give the query's output, and so its error, for every threshold at once.
#include "kernels/sparse/calibration.h"

#include <algorithm>
#include <cmath>

#include "core/numbers.h"

namespace headscope::sparse {
namespace {

/// Of the need at which level 0 would begin. All that is lower lies in that level too.
constexpr int kLowestExponent = -42;
constexpr int kSlots = kLevels + 1;

/// With less of its denominator left, a query's output is lost in rounding, and counts as far off.
constexpr double kLeastShare = 1e-4;

/// The last level is always exact.
uint8_t level_of(float need) {
  if (need == kInfinity) return kLevels - 1;
  const int exponent = need > 0 ? std::ilogb(need) : kLowestExponent;
  return static_cast<uint8_t>(std::clamp(exponent - kLowestExponent, 0, kLevels - 1));
}

/// A squared error grows as the sum of the needs that are left out. So that a share of a level's
/// error is spent, its lowest needs are left out up to that share of their sum.
float threshold_within(int level, double share, const Needs& needs) {
  const float end = std::ldexp(1.0F, kLowestExponent + level + 1);
  if (share >= 1) return end;
  if (level == 0 || std::isnan(share)) return 0;  // That level's needs are too small to tell apart.
  std::vector<float> own;
  for (const std::vector<float>& row : needs) {
    std::ranges::copy_if(row, std::back_inserter(own),
                         [&](float need) { return need >= end / 2 && need < end; });
  }
  std::ranges::sort(own);
  double left = share * std::accumulate(own.begin(), own.end(), 0.0);
  for (const float need : own) {
    left -= need;
    if (left < 0) return need;
  }
  return end / 2;
}

double share_from(float threshold, const Needs& needs) {
  int64_t reaching = 0;
  int64_t all = 0;
  for (const std::vector<float>& row : needs) {
    reaching += std::ranges::count_if(row, [&](float need) { return need >= threshold; });
    all += std::ssize(row);
  }
  return static_cast<double>(reaching) / static_cast<double>(all);
}

}  // namespace

void ErrorCurve::add(const ErrorCurve& other) {
  for (int level = 0; level < kLevels; ++level) {
    squared_errors[level] += other.squared_errors[level];
    fourth_powers[level] += other.fourth_powers[level];
  }
  squared_outputs += other.squared_outputs;
  queries += other.queries;
}

Calibration::Calibration(const AttentionInput& input, const Packing& packing)
    : kernels_(packing.kernels()),
      sizes_(packing.sizes()),
      probabilities_(DType::kFloat32, {input.keys() + input.keys() / kBlockKeys + 4 * kBlockKeys,
                                       kernels_.panel_width}),
      block_numerators_(DType::kFloat32, {kernels_.panel_width, sizes_.value}),
      numerators_(DType::kFloat32, {kernels_.panel_width, kSlots, sizes_.value}),
      denominators_(kernels_.panel_width * kSlots) {}

ErrorCurve Calibration::measure(const Head& head, std::span<const int> places, Workspace& work) {
  ErrorCurve curve;
  const int64_t blocks = head.keys().count();
  const int64_t count = std::ssize(places);
  curve.queries = static_cast<double>(count);
  std::vector<int> queries;
  levels_.resize(blocks * count);
  for (int64_t i = 0; i < count; ++i) {
    queries.push_back(head.queries().grouped[places[i]]);
    const std::span<const float> needs = head.needs_of(places[i] / kBlockQueries, work);
    for (int64_t block = 0; block < blocks; ++block) {
      levels_[block * count + i] = level_of(needs[block]);
    }
  }

  work.blocks.clear();
  for (int64_t block = 0; block < blocks + head.summary_blocks(); ++block) {
    work.blocks.push_back(head.key_block(block));
  }
  kernels_.exponentiate_all(sizes_, work.blocks, head.load_panels(queries, work).data(),
                            probabilities_.values<float>().data());
  sum_by_level(head, count);
  for (int64_t query = 0; query < count; ++query) {
    add_query(query, curve);
  }
  return curve;
}

void Calibration::sum_by_level(const Head& head, int64_t queries) {
  const int64_t blocks = head.keys().count();
  const Rows probabilities{probabilities_.values<float>().data(), kernels_.panel_width};
  const Rows own{block_numerators_.values<float>().data(), sizes_.value};
  const Rows numerators{numerators_.values<float>().data(), sizes_.value};
  std::ranges::fill(numerators_.values<float>(), 0.0F);
  std::ranges::fill(denominators_, 0.0);
  std::vector<float> sums(kernels_.panel_width);
  for (int64_t block = 0; block < blocks; ++block) {
    kernels_.sum_block(sizes_, head.key_block(block).data, probabilities[block * kBlockKeys], own,
                       sums.data());
    const float* mean = head.mean_value(block);
    for (int64_t query = 0; query < queries; ++query) {
      const float summary = probabilities[blocks * kBlockKeys + block][query];
      const int64_t level = query * kSlots + levels_[block * queries + query];
      const int64_t all = query * kSlots + kLevels;
      kernels_.add_rows(sizes_.value, own[query], -summary, mean, numerators[level]);
      kernels_.add_rows(sizes_.value, own[query], 0, mean, numerators[all]);
      denominators_[level] += sums[query] - summary;
      denominators_[all] += sums[query];
    }
  }
}

void Calibration::add_query(int64_t query, ErrorCurve& curve) const {
  const std::span<const float> all = numerators_.values<const float>({query, kLevels});
  const double total = denominators_[query * kSlots + kLevels];
  // A summary's lift may dwarf every true weight.
  if (total <= 0) return;
  std::vector<float> exact(all.begin(), all.end());
  for (float& value : exact) {
    value = static_cast<float>(value / total);
    curve.squared_outputs += value * value;
  }
  // With sums n and d left out, the output moves by (exact * d - n) / (total - d).
  const Rows numerators{numerators_.values<float>({query}).data(), sizes_.value};
  std::vector<float> moved(exact.size());
  double left = total;
  for (int level = 1; level < kLevels; ++level) {
    const double lost = denominators_[query * kSlots + level - 1];
    kernels_.add_rows(sizes_.value, numerators[level - 1], static_cast<float>(-lost), exact.data(),
                      moved.data());
    left -= lost;
    const double divisor = std::max(left, kLeastShare * total);
    const float squares = std::transform_reduce(moved.begin(), moved.end(), moved.begin(), 0.0F);
    const double error = squares / (divisor * divisor);
    curve.squared_errors[level] += error;
    curve.fourth_powers[level] += error * error;
  }
}

Choice choose(const ErrorCurve& curve, double budget, const Needs& needs) {
  const double allowed = budget * budget * curve.squared_outputs;
  int level = 0;
  while (level + 2 < kLevels && curve.squared_errors[level + 1] <= allowed) {
    ++level;
  }
  const double below = curve.squared_errors[level];
  const double above = curve.squared_errors[level + 1];
  const double share = above <= allowed ? 1 : (allowed - below) / (above - below);
  Choice choice{threshold_within(level, share, needs)};
  choice.density = share_from(choice.threshold, needs);
  if (above > 0)
    choice.unevenness = curve.queries * curve.fourth_powers[level + 1] / (above * above) - 1;
  return choice;
}

}  // namespace headscope::sparse
