// Attention and its metrics as their definitions state them, in float64, to test the engines
// against.
//
// There is no tiling and no online softmax. For one query at a time it computes the whole row of
// weights, and reads each metric off that row. Distances are gathered in a histogram of the
// attention at each distance, whose mean and spread are taken at the end.
#include "kernels/reference/reference.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <vector>

#include "core/convert.h"
#include "core/numbers.h"

namespace headscope::reference {
namespace {

using Row = std::vector<double>;
using Matrix = std::vector<Row>;

Matrix load_head(const TensorView& tensor, int64_t batch, int head) {
  Matrix matrix(tensor.shape[1], Row(tensor.shape[3]));
  for (int64_t token = 0; token < tensor.shape[1]; ++token) {
    for (int64_t i = 0; i < tensor.shape[3]; ++i) {
      matrix[token][i] = load_double(tensor.address({batch, token, head, i}), tensor.dtype);
    }
  }
  return matrix;
}

bool is_finite(const Row& row) {
  return std::all_of(row.begin(), row.end(), [](double value) { return std::isfinite(value); });
}

bool is_finite(const Matrix& matrix) {
  return std::all_of(matrix.begin(), matrix.end(), [](const Row& row) { return is_finite(row); });
}

/// One head of one call.
class Head {
 public:
  Head(const AttentionInput& input, int64_t batch, int head)
      : input_(input),
        batch_(batch),
        head_(head),
        mask_(input.broadcast_mask()),
        q_(load_head(input.q, batch, head)),
        k_(load_head(input.k, batch, input.key_head(head))) {}

  [[nodiscard]] bool finite() const { return is_finite(q_) && is_finite(k_); }

  /// softmax(scale * q.k + mask) for one query; empty if the query is dead.
  [[nodiscard]] Row weights(int64_t query) const {
    Row row(k_.size());
    for (int64_t key = 0; key < std::ssize(row); ++key) {
      const double dot =
          std::inner_product(q_[query].begin(), q_[query].end(), k_[key].begin(), 0.0);
      row[key] = input_.effective_scale() * dot + bias(query, key) + terms(query, key);
    }
    if (std::count(row.begin(), row.end(), -kInfinity) == std::ssize(row)) return {};

    const double row_max = *std::max_element(row.begin(), row.end());
    double sum = 0;
    for (double& value : row) {
      value = std::exp(value - row_max);
      sum += value;
    }
    for (double& value : row) {
      value /= sum;
    }
    return row;
  }

 private:
  [[nodiscard]] double bias(int64_t query, int64_t key) const {
    if (input_.causal && key > input_.query_offset.value_or(0) + query) return -kInfinity;
    if (!mask_) return 0;
    const int64_t row = input_.mask_row_of_query.empty() ? query : input_.mask_row_of_query[query];
    const double value = load_double(mask_->address({batch_, head_, row, key}), mask_->dtype);
    if (mask_->dtype == DType::kBool) return value != 0 ? 0 : -kInfinity;
    return value;
  }

  [[nodiscard]] double terms(int64_t query, int64_t key) const {
    double sum = 0;
    for (const BiasTerm& term : input_.bias) {
      if (term.row != batch_ || !contains(term.heads, head_)) continue;
      const double of_query = term.queries.values<const float>()[query];
      const double of_key = term.keys.values<const float>()[key];
      if (of_query != 0 && of_key != 0) sum += of_query * of_key;
    }
    return sum;
  }

  const AttentionInput& input_;
  int64_t batch_;
  int head_;
  std::optional<TensorView> mask_;
  Matrix q_;
  Matrix k_;
};

/// The attention mass found at each distance.
using Histogram = std::map<double, double>;

std::pair<double, double> mean_and_std(const Histogram& histogram) {
  double total = 0;
  double sum = 0;
  for (const auto& [distance, mass] : histogram) {
    total += mass;
    sum += mass * distance;
  }
  if (total == 0) return {kNaN, kNaN};
  const double mean = sum / total;
  double squares = 0;
  for (const auto& [distance, mass] : histogram) {
    squares += mass * (distance - mean) * (distance - mean);
  }
  return {mean, std::sqrt(squares / total)};
}

/// The positional metrics, gathered row by row.
class Positions {
 public:
  explicit Positions(const TokenLayout& layout) : layout_(layout) {}

  void add(int64_t query, const Row& weights) {
    const std::optional<GridPosition> from = layout_.position_of(query);
    if (!from) return;
    ++queries_;
    for (int64_t key = 0; key < std::ssize(weights); ++key) {
      const double mass = weights[key];
      const std::optional<GridPosition> to = layout_.position_of(key);
      if (!to) {
        extra_ += mass;
        continue;
      }
      const int64_t rows = std::abs(to->row - from->row);
      const int64_t columns = std::abs(to->column - from->column);
      frame_distances_[static_cast<double>(std::abs(to->frame - from->frame))] += mass;
      if (to->frame == from->frame) {
        spatial_ += mass;
        spatial_distances_[std::hypot(rows, columns)] += mass;
      } else {
        temporal_ += mass;
        if (rows <= 1 && columns <= 1) tube_ += mass;
      }
    }
  }

  void write(std::array<double, kMetricCount>& metrics) const {
    if (queries_ == 0) return;
    metrics[kSpatial] = spatial_ / queries_;
    metrics[kTemporal] = temporal_ / queries_;
    metrics[kExtra] = extra_ / queries_;
    metrics[kTube] = tube_ / queries_;

    const auto [frame_mean, frame_std] = mean_and_std(frame_distances_);
    const double per_clip = layout_.frames > 1 ? 1 / static_cast<double>(layout_.frames - 1) : 0;
    metrics[kFrameDistMean] = frame_mean;
    metrics[kFrameDistStd] = frame_std;
    metrics[kFrameDistMeanNorm] = frame_mean * per_clip;
    metrics[kFrameDistStdNorm] = frame_std * per_clip;

    const auto [spatial_mean, spatial_std] = mean_and_std(spatial_distances_);
    const double diagonal = std::hypot(layout_.rows, layout_.columns);
    metrics[kSpatialDistMean] = spatial_mean;
    metrics[kSpatialDistStd] = spatial_std;
    metrics[kSpatialDistMeanNorm] = spatial_mean / diagonal;
    metrics[kSpatialDistStdNorm] = spatial_std / diagonal;
  }

 private:
  TokenLayout layout_;
  double queries_ = 0;
  double spatial_ = 0;
  double temporal_ = 0;
  double extra_ = 0;
  double tube_ = 0;
  Histogram frame_distances_;
  Histogram spatial_distances_;
};

/// One head's profile, gathered row by row and written into its place in a Profile.
class HeadProfile {
 public:
  HeadProfile(const ProfilePlan& plan, Profile& profile, int64_t batch, int64_t index)
      : plan_(plan), profile_(profile), batch_(batch), index_(index), key_mass_(plan.keys) {
    if (plan.layout) positions_.emplace(*plan.layout);
  }

  void add(int64_t query, const Row& weights) {
    double entropy = 0;
    for (int64_t key = 0; key < plan_.keys; ++key) {
      if (weights[key] > 0) entropy -= weights[key] * std::log(weights[key]);
      key_mass_[key] += weights[key];
    }
    ++queries_;
    entropy_ += entropy;
    sink_ += weights.front() + (plan_.keys > 1 ? weights.back() : 0);
    if (positions_) positions_->add(query, weights);

    set(profile_.query_map, query - plan_.first_query, 1 - normalized(entropy));
    for (const ProbeKeys& probe : plan_.probes) {
      double mass = 0;
      for (const int key : probe.keys) {
        mass += weights[key];
      }
      set(profile_.probes.at(probe.name), query - plan_.first_query, mass);
    }
  }

  void finish() {
    if (queries_ == 0) return;
    std::array<double, kMetricCount> metrics{};
    metrics.fill(kNaN);
    metrics[kEntropy] = entropy_ / queries_;
    metrics[kEntropyNorm] = normalized(entropy_ / queries_);
    metrics[kSink] = sink_ / queries_;
    if (positions_) positions_->write(metrics);
    for (int metric = 0; metric < kMetricCount; ++metric) {
      set(profile_.metrics, metric, metrics.at(metric));
    }
    for (int64_t key = 0; key < plan_.keys; ++key) {
      set(profile_.key_map, key, key_mass_[key] / queries_);
    }
  }

  void mark_non_finite() {
    profile_.non_finite.emplace_back(batch_, plan_.heads[index_]);
    for (int64_t query = 0; query < plan_.queries; ++query) {
      set(profile_.query_map, query, kNaN);
      for (const auto& [name, map] : profile_.probes) {
        set(map, query, kNaN);
      }
    }
  }

 private:
  [[nodiscard]] double normalized(double entropy) const {
    return plan_.keys > 1 ? entropy / std::log(plan_.keys) : 0;
  }

  void set(const Tensor& tensor, int64_t position, double value) const {
    tensor.values<float>({batch_, index_})[position] = static_cast<float>(value);
  }

  const ProfilePlan& plan_;
  Profile& profile_;
  int64_t batch_;
  int64_t index_;
  double queries_ = 0;
  double entropy_ = 0;
  double sink_ = 0;
  Row key_mass_;
  std::optional<Positions> positions_;
};

void report(const Progress& progress, int64_t done, int64_t total) {
  if (progress) progress(static_cast<double>(done) / static_cast<double>(total));
}

}  // namespace

Tensor attention(const AttentionInput& input, const Progress& progress) {
  Tensor output(input.q.dtype, {input.batch(), input.queries(), input.heads(), input.value_size()});
  std::vector<float> mixed(input.value_size());
  for (int64_t batch = 0; batch < input.batch(); ++batch) {
    for (int index = 0; index < input.heads(); ++index) {
      const Head head(input, batch, index);
      const Matrix v = load_head(*input.v, batch, input.key_head(index));
      for (int64_t query = 0; query < input.queries(); ++query) {
        report(progress, batch * input.heads() + index, input.batch() * input.heads());
        const Row weights = head.weights(query);
        for (size_t i = 0; i < mixed.size(); ++i) {
          double sum = 0;
          for (size_t key = 0; key < weights.size(); ++key) {
            sum += weights[key] * v[key][i];
          }
          mixed[i] = static_cast<float>(sum);
        }
        store_floats(mixed, output.dtype(), output.bytes({batch, query, index}).data());
      }
    }
  }
  return output;
}

Profile profile(std::span<const AttentionInput> slices, const ProfilePlan& plan,
                const Progress& progress) {
  Profile result = blank_profile(plan);
  const int64_t heads = std::ssize(plan.heads);
  for (int64_t unit = 0; unit < plan.batch * heads; ++unit) {
    HeadProfile gathered(plan, result, unit / heads, unit % heads);
    bool finite = true;
    for (const AttentionInput& slice : slices) {
      const Head head(slice, unit / heads, plan.heads[unit % heads]);
      finite = finite && head.finite();
      for (const int query : rows_in_slice(plan, slice).queries) {
        report(progress, unit, plan.batch * heads);
        const Row weights = head.weights(query);
        finite = finite && is_finite(weights);
        if (!weights.empty()) gathered.add(slice.query_offset.value_or(0) + query, weights);
      }
    }
    if (finite) {
      gathered.finish();
    } else {
      gathered.mark_non_finite();
    }
  }
  return result;
}

}  // namespace headscope::reference
