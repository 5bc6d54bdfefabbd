// Reduces the cpu engine's numbers for each query to a head's maps, and to the summaries from
// which summary.cpp makes its metrics.
#include "kernels/row_statistics.h"

#include <algorithm>
#include <cmath>

#include "core/numbers.h"
#include "core/thread_team.h"

namespace headscope {
namespace {

/// One head's statistics.
class HeadRows {
 public:
  HeadRows(const ProfilePlan& plan, Tensor values) : plan_(plan), values_(std::move(values)) {
    const std::span<const float> entropy = column(kRowEntropy);
    const auto [begin, end] = rows_on_grid(plan);
    for (int row = 0; row < std::ssize(plan.rows); ++row) {
      if (std::isnan(entropy[row])) continue;
      live_.push_back(row);
      if (row >= begin && row < end) on_grid_.push_back(row);
    }
  }

  [[nodiscard]] const std::vector<int>& live_rows() const { return live_; }

  [[nodiscard]] std::span<const float> column(int64_t index) const {
    return values_.values<const float>({index});
  }

  [[nodiscard]] HeadSummary summary() const {
    HeadSummary summary{};
    for (const RowColumn index : {kRowEntropy, kRowSink}) {
      summary.at(index) = mean(live_, index);
    }
    if (!plan_.layout) return summary;
    for (const RowColumn index : {kRowSpatial, kRowTemporal, kRowExtra, kRowTube}) {
      summary.at(index) = mean(on_grid_, index);
    }
    const std::span<const float> spatial = column(kRowSpatial);
    const std::span<const float> temporal = column(kRowTemporal);
    pool([&](int row) { return double{spatial[row]} + temporal[row]; }, kRowFrameMean, summary);
    pool([&](int row) { return double{spatial[row]}; }, kRowDistanceMean, summary);
    return summary;
  }

 private:
  using Fields = HeadSummary::value_type;

  template <typename Weight, typename Value>
  [[nodiscard]] Fields weighted_mean(const std::vector<int>& rows, Weight weight,
                                     Value value) const {
    double total = 0;
    double sum = 0;
    for (const int row : rows) {
      total += weight(row);
      sum += weight(row) * value(row);
    }
    const double mean = total > 0 ? sum / total : kNaN;
    const auto influence = [&](int row) { return weight(row) * (value(row) - mean) / total; };
    double squares = 0;
    for (size_t i = 1; plan_.sampled && i < rows.size(); ++i) {
      const double difference = influence(rows[i]) - influence(rows[i - 1]);
      squares += difference * difference;
    }
    return {mean, squares, static_cast<double>(rows.size())};
  }

  [[nodiscard]] Fields mean(const std::vector<int>& rows, RowColumn index) const {
    const std::span<const float> values = column(index);
    return weighted_mean(
        rows, [](int) { return 1.0; }, [&](int row) { return values[row]; });
  }

  /// A distance's mean and variance over the head, from those in each row.
  template <typename Weight>
  void pool(Weight weight, RowColumn mean_column, HeadSummary& summary) const {
    const std::span<const float> means = column(mean_column);
    const std::span<const float> variances = column(mean_column + 1);
    summary.at(mean_column) = weighted_mean(on_grid_, weight, [&](int row) { return means[row]; });
    const double centre = summary.at(mean_column)[kSummaryMean];
    summary.at(mean_column + 1) = weighted_mean(on_grid_, weight, [&](int row) {
      const double offset = means[row] - centre;
      return variances[row] + offset * offset;
    });
  }

  const ProfilePlan& plan_;
  Tensor values_;
  std::vector<int> live_;
  std::vector<int> on_grid_;
};

void write_maps(const ProfilePlan& plan, const HeadRows& rows, std::span<const double> key_mass,
                int64_t batch, int64_t head, Profile& profile) {
  const std::vector<int>& live = rows.live_rows();
  const double share = 1 / static_cast<double>(live.size());
  std::transform(key_mass.begin(), key_mass.end(),
                 profile.key_map.values<float>({batch, head}).begin(),
                 [share](double mass) { return static_cast<float>(mass * share); });

  const std::span<const float> entropy = rows.column(kRowEntropy);
  const std::span<float> focus = profile.query_map.values<float>({batch, head});
  const double nat = per_nat(plan);
  for (const int row : live) {
    const double value = std::max(0.0, 1 - entropy[row] * nat);
    focus[plan.rows[row] - plan.first_query] = static_cast<float>(value);
  }

  int64_t column = first_probe_column(plan);
  for (const ProbeKeys& probe : plan.probes) {
    const std::span<const float> mass = rows.column(column++);
    const std::span<float> map = profile.probes.at(probe.name).values<float>({batch, head});
    for (const int row : live) {
      map[plan.rows[row] - plan.first_query] = mass[row];
    }
  }
}

void summarize_head(const ProfilePlan& plan, const RowStatistics& statistics, int64_t batch,
                    int64_t head, Profile& profile) {
  const HeadRows rows(plan, statistics.values[batch][head]);
  if (rows.live_rows().empty()) return;
  write_metrics(plan, rows.summary(), batch, head, profile);
  write_maps(plan, rows, statistics.key_mass.values<const double>({batch, head}), batch, head,
             profile);
}

}  // namespace

RowStatistics::RowStatistics(const ProfilePlan& plan)
    : values(DType::kFloat32,
             {plan.batch, std::ssize(plan.heads), column_count(plan), std::ssize(plan.rows)}),
      key_mass(Tensor::zeros(DType::kFloat64, {plan.batch, std::ssize(plan.heads), plan.keys})),
      non_finite(Tensor::zeros(DType::kBool, {plan.batch, std::ssize(plan.heads)})) {}

Profile summarize(const ProfilePlan& plan, const RowStatistics& statistics, int threads) {
  Profile profile = blank_profile(plan);
  const int64_t heads = std::ssize(plan.heads);
  const std::span<const bool> is_spoiled = statistics.non_finite.values<const bool>();
  for (int64_t i = 0; i < std::ssize(is_spoiled); ++i) {
    if (is_spoiled[i]) profile.non_finite.emplace_back(i / heads, plan.heads[i % heads]);
  }
  // With fewer rows, starting a thread takes longer.
  constexpr int64_t kRowsPerThread = 50'000;
  const int64_t worthwhile = plan.batch * heads * std::ssize(plan.rows) / kRowsPerThread;
  ThreadTeam team(
      static_cast<int>(std::clamp<int64_t>(worthwhile, 1, resolve_thread_count(threads))));
  team.run(std::ssize(is_spoiled), [&](int64_t i, int) {
    if (!is_spoiled[i]) summarize_head(plan, statistics, i / heads, i % heads, profile);
  });
  return profile;
}

}  // namespace headscope
