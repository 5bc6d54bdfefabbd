#include "kernels/summary.h"

#include <algorithm>
#include <cmath>

#include "core/fail.h"
#include "core/numbers.h"

namespace headscope {
namespace {

struct Estimate {
  double value = kNaN;
  double error = kNaN;

  [[nodiscard]] Estimate over(double divisor) const {
    const double factor = divisor > 0 ? 1 / divisor : 0;
    return {value * factor, error * factor};
  }
};

/// The sample has one query from each stretch of the sequence, so its variance is estimated from
/// the differences between neighbours. The plain formula would count the trend over frames, which
/// such a sample has already removed.
Estimate estimate_of(const ProfileShape& plan, const HeadSummary& summary, int column) {
  const auto [mean, squares, count] = summary.at(column);
  if (std::isnan(mean)) return {};
  const int64_t population = plan.queries - plan.skipped_queries;
  if (plan.row_count == population) return {mean, 0};
  if (count < 2) return {mean, kNaN};
  const double unsampled =
      1 - static_cast<double>(plan.row_count) / static_cast<double>(population);
  return {mean, std::sqrt(unsampled * squares * count / (2 * (count - 1)))};
}

std::array<Estimate, kMetricCount> metrics_of(const ProfileShape& plan,
                                              const HeadSummary& summary) {
  const auto estimate = [&](int column) { return estimate_of(plan, summary, column); };
  std::array<Estimate, kMetricCount> metrics;
  metrics[kEntropy] = estimate(kRowEntropy);
  metrics[kEntropyNorm] = metrics[kEntropy].over(std::log(plan.keys));
  metrics[kSink] = estimate(kRowSink);
  if (!plan.layout) return metrics;

  metrics[kSpatial] = estimate(kRowSpatial);
  metrics[kTemporal] = estimate(kRowTemporal);
  metrics[kExtra] = estimate(kRowExtra);
  metrics[kTube] = estimate(kRowTube);

  // A distance has four metrics in a row: mean, std, mean_norm and std_norm.
  const auto add_distance = [&](RowColumn mean_column, Metric first, double norm) {
    const Estimate variance = estimate(mean_column + 1);
    const double deviation = std::sqrt(variance.value);
    const std::span<Estimate> out = std::span(metrics).subspan(first, 4);
    out[0] = estimate(mean_column);
    out[1] = {deviation, variance.over(2 * deviation).error};
    out[2] = out[0].over(norm);
    out[3] = out[1].over(norm);
  };
  const TokenLayout& layout = *plan.layout;
  add_distance(kRowFrameMean, kFrameDistMean, static_cast<double>(layout.frames - 1));
  add_distance(kRowDistanceMean, kSpatialDistMean, std::hypot(layout.rows, layout.columns));
  return metrics;
}

}  // namespace

std::pair<int, int> rows_on_grid(const ProfilePlan& plan) {
  if (!plan.layout) return {0, 0};
  return rows_between(plan, plan.layout->extra_before, plan.layout->grid_tokens());
}

double per_nat(const ProfileShape& plan) {
  return plan.keys > 1 ? 1 / std::log(plan.keys) : 0;
}

void write_metrics(const ProfileShape& plan, const HeadSummary& summary, int64_t batch,
                   int64_t head, Profile& profile) {
  const std::array<Estimate, kMetricCount> metrics = metrics_of(plan, summary);
  const auto write = [&](const Tensor& table, double Estimate::*field) {
    std::transform(metrics.begin(), metrics.end(), table.values<float>({batch, head}).begin(),
                   [field](const Estimate& one) { return static_cast<float>(one.*field); });
  };
  write(profile.metrics, &Estimate::value);
  if (profile.errors) write(*profile.errors, &Estimate::error);
}

int64_t summary_floats(const ProfileShape& plan) {
  return plan.batch * std::ssize(plan.heads) * first_probe_column(plan) * kSummaryFieldCount;
}

int64_t map_floats(const ProfileShape& plan) {
  const int64_t query_maps = 1 + std::ssize(plan.probes);
  return plan.batch * std::ssize(plan.heads) * (plan.keys + query_maps * plan.queries);
}

Profile profile_from(const ProfileShape& plan, std::span<const float> summaries) {
  if (std::ssize(summaries) != summary_floats(plan)) fail("these are not the plan's summaries");
  Profile profile = blank_metrics(plan);
  auto next = summaries.begin();
  for (int batch = 0; batch < plan.batch; ++batch) {
    for (int head = 0; head < std::ssize(plan.heads); ++head) {
      HeadSummary summary{};
      for (auto& fields : std::span(summary).first(first_probe_column(plan))) {
        std::copy_n(std::exchange(next, next + kSummaryFieldCount), fields.size(), fields.begin());
      }
      const double live_rows = summary[kRowEntropy][kSummaryCount];
      if (std::isnan(live_rows)) profile.non_finite.emplace_back(batch, plan.heads[head]);
      if (live_rows > 0) write_metrics(plan, summary, batch, head, profile);
    }
  }
  return profile;
}

void set_maps(const ProfileShape& plan, const Tensor& maps, Profile& profile) {
  if (maps.size() != map_floats(plan)) fail("these are not the plan's maps");
  const auto owner = std::make_shared<Tensor>(maps);
  std::byte* next = maps.data();
  const auto take = [&](int64_t tokens) {
    Tensor map(DType::kFloat32, {plan.batch, std::ssize(plan.heads), tokens}, {owner, next});
    next += map.byte_size();
    return map;
  };
  profile.key_map = take(plan.keys);
  profile.query_map = take(plan.queries);
  for (const ProbeKeys& probe : plan.probes) {
    profile.probes[probe.name] = take(plan.queries);
  }
}

}  // namespace headscope
