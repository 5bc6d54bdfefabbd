#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "headscope/metrics.h"
#include "headscope/run.h"

namespace headscope {

/// Whether a metric's values are read, or their standard errors.
enum class Field { kValue, kError };

/// A built-in metric or one of a run's columns. Analyses and figures treat both alike.
class MetricColumn {
 public:
  // NOLINTNEXTLINE(google-explicit-constructor): a metric is such a column.
  MetricColumn(Metric metric) : name_(kMetrics.at(metric).name), metric_(metric) {}

  /// The one that a user means by a name. An unknown name is a UsageError that lists the run's.
  [[nodiscard]] static MetricColumn find(const Run& run, std::string_view name);

  /// The built-in metrics, and then the run's columns.
  [[nodiscard]] static std::vector<MetricColumn> all_of(const Run& run);

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] const std::optional<Metric>& built_in() const { return metric_; }

  /// A line that says what it measures.
  [[nodiscard]] std::string meaning() const;

  /// The array that holds it, or null if the record lacks it.
  [[nodiscard]] const StoredTensor* array_in(const Record& record,
                                             Field field = Field::kValue) const;

  /// Of the head at `index` among the record's. NaN if the record lacks it.
  [[nodiscard]] double read(const Record& record, int64_t index, Field field) const;

  /// Whether the run has standard errors of it. A user's column is not sampled, and has none.
  [[nodiscard]] bool has_errors(const Run& run) const;

  bool operator==(const MetricColumn& other) const { return name_ == other.name_; }

 private:
  explicit MetricColumn(const std::string& name);

  std::string name_;
  std::optional<Metric> metric_;
  std::string values_array_;
  std::string errors_array_;
};

}  // namespace headscope
