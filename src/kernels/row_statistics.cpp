#include "kernels/row_statistics.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "core/numbers.h"
#include "core/thread_team.h"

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

/// Turns one head's rows into its metrics.
class HeadSummary {
 public:
  HeadSummary(const ProfilePlan& plan, Tensor values) : plan_(plan), values_(std::move(values)) {
    const std::span<const float> entropy = column(kRowEntropy);
    const int64_t begin = plan.layout ? plan.layout->extra_before : 0;
    const int64_t end = begin + (plan.layout ? plan.layout->grid_tokens() : 0);
    for (int row = 0; row < std::ssize(plan.rows); ++row) {
      if (std::isnan(entropy[row])) continue;
      live_.push_back(row);
      if (plan.rows[row] >= begin && plan.rows[row] < end) on_grid_.push_back(row);
    }
  }

  [[nodiscard]] const std::vector<int>& live_rows() const { return live_; }

  [[nodiscard]] std::span<const float> column(int64_t index) const {
    return values_.values<const float>({index});
  }

  [[nodiscard]] std::array<Estimate, kMetricCount> metrics() const {
    std::array<Estimate, kMetricCount> metrics;
    metrics[kEntropy] = mean(live_, kRowEntropy);
    metrics[kEntropyNorm] = metrics[kEntropy].over(std::log(plan_.keys));
    metrics[kSink] = mean(live_, kRowSink);
    if (!plan_.layout) return metrics;

    metrics[kSpatial] = mean(on_grid_, kRowSpatial);
    metrics[kTemporal] = mean(on_grid_, kRowTemporal);
    metrics[kExtra] = mean(on_grid_, kRowExtra);
    metrics[kTube] = mean(on_grid_, kRowTube);

    const std::span<const float> spatial = column(kRowSpatial);
    const std::span<const float> temporal = column(kRowTemporal);
    const auto grid_mass = [&](int row) { return double{spatial[row]} + temporal[row]; };
    const auto frame_mass = [&](int row) { return double{spatial[row]}; };
    const auto clip_length = static_cast<double>(plan_.layout->frames - 1);
    const double diagonal = std::hypot(plan_.layout->rows, plan_.layout->columns);
    pool(grid_mass, kRowFrameMean, clip_length, std::span(metrics).subspan<kFrameDistMean, 4>());
    pool(frame_mass, kRowDistanceMean, diagonal, std::span(metrics).subspan<kSpatialDistMean, 4>());
    return metrics;
  }

 private:
  /// The sample has one query from each stretch of the sequence, so its variance is estimated from
  /// the differences between neighbours. The plain formula would count the trend over frames, which
  /// such a sample has already removed.
  template <typename Weight, typename Value>
  [[nodiscard]] Estimate weighted_mean(const std::vector<int>& rows, Weight weight,
                                       Value value) const {
    double total = 0;
    double sum = 0;
    for (const int row : rows) {
      total += weight(row);
      sum += weight(row) * value(row);
    }
    if (total <= 0) return {};
    const double mean = sum / total;
    if (std::ssize(plan_.rows) == plan_.queries) return {mean, 0};
    if (rows.size() < 2) return {mean, kNaN};

    const auto influence = [&](int row) { return weight(row) * (value(row) - mean) / total; };
    double squares = 0;
    for (size_t i = 1; i < rows.size(); ++i) {
      const double difference = influence(rows[i]) - influence(rows[i - 1]);
      squares += difference * difference;
    }
    const auto count = static_cast<double>(rows.size());
    const double unsampled =
        1 - static_cast<double>(plan_.rows.size()) / static_cast<double>(plan_.queries);
    return {mean, std::sqrt(unsampled * squares * count / (2 * (count - 1)))};
  }

  [[nodiscard]] Estimate mean(const std::vector<int>& rows, RowColumn index) const {
    const std::span<const float> values = column(index);
    return weighted_mean(
        rows, [](int) { return 1.0; }, [&](int row) { return values[row]; });
  }

  /// Fills mean, std, mean_norm and std_norm of a distance from its mean and variance in each row.
  template <typename Weight>
  void pool(Weight weight, RowColumn mean_column, double norm, std::span<Estimate, 4> out) const {
    const std::span<const float> means = column(mean_column);
    const std::span<const float> variances = column(mean_column + 1);
    const Estimate mean = weighted_mean(on_grid_, weight, [&](int row) { return means[row]; });
    const Estimate variance = weighted_mean(on_grid_, weight, [&](int row) {
      const double offset = means[row] - mean.value;
      return variances[row] + offset * offset;
    });
    const double deviation = std::sqrt(variance.value);
    out[0] = mean;
    out[1] = {deviation, variance.over(2 * deviation).error};
    out[2] = out[0].over(norm);
    out[3] = out[1].over(norm);
  }

  const ProfilePlan& plan_;
  Tensor values_;
  std::vector<int> live_;
  std::vector<int> on_grid_;
};

void write_maps(const ProfilePlan& plan, const HeadSummary& summary,
                std::span<const double> key_mass, int64_t batch, int64_t head, Profile& profile) {
  const std::vector<int>& live = summary.live_rows();
  const double share = 1 / static_cast<double>(live.size());
  std::transform(key_mass.begin(), key_mass.end(),
                 profile.key_map.values<float>({batch, head}).begin(),
                 [share](double mass) { return static_cast<float>(mass * share); });

  const std::span<const float> entropy = summary.column(kRowEntropy);
  const std::span<float> focus = profile.query_map.values<float>({batch, head});
  const double per_nat = plan.keys > 1 ? 1 / std::log(plan.keys) : 0;
  for (const int row : live) {
    const double value = std::max(0.0, 1 - entropy[row] * per_nat);
    focus[plan.rows[row] - plan.first_query] = static_cast<float>(value);
  }

  int64_t column = first_probe_column(plan);
  for (const ProbeKeys& probe : plan.probes) {
    const std::span<const float> mass = summary.column(column++);
    const std::span<float> map = profile.probes.at(probe.name).values<float>({batch, head});
    for (const int row : live) {
      map[plan.rows[row] - plan.first_query] = mass[row];
    }
  }
}

void summarize_head(const ProfilePlan& plan, const RowStatistics& statistics, int64_t batch,
                    int64_t head, Profile& profile) {
  const HeadSummary summary(plan, statistics.values[batch][head]);
  if (summary.live_rows().empty()) return;
  const std::array<Estimate, kMetricCount> metrics = summary.metrics();
  for (int metric = 0; metric < kMetricCount; ++metric) {
    const Estimate& estimate = metrics.at(metric);
    profile.metrics.values<float>({batch, head})[metric] = static_cast<float>(estimate.value);
    if (!profile.errors) continue;
    profile.errors->values<float>({batch, head})[metric] = static_cast<float>(estimate.error);
  }
  write_maps(plan, summary, statistics.key_mass.values<const double>({batch, head}), batch, head,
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
  // Beside a GPU's kernels this takes a noticeable time, and beside a thread's start it may not.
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
