#include "analysis/metric_column.h"

#include <algorithm>

#include "core/fail.h"
#include "core/numbers.h"
#include "core/text.h"
#include "store/arrays.h"
#include "store/columns.h"

namespace headscope {

MetricColumn::MetricColumn(const std::string& name)
    : name_(name),
      values_array_(columns::values_array(name)),
      errors_array_(columns::errors_array(name)) {}

std::vector<MetricColumn> MetricColumn::all_of(const Run& run) {
  const std::vector<std::string> names = run.columns();
  columns::check_count(names.size());
  std::vector<MetricColumn> all;
  all.reserve(kMetricCount + names.size());
  for (int metric = 0; metric < kMetricCount; ++metric) {
    all.emplace_back(static_cast<Metric>(metric));
  }
  for (const std::string& name : names) {
    all.push_back(MetricColumn(name));
  }
  return all;
}

MetricColumn MetricColumn::find(const Run& run, std::string_view name) {
  const std::string typed = normalize_typed(trim(name));
  std::vector<MetricColumn> alike;
  std::vector<std::string> names;
  for (const MetricColumn& column : all_of(run)) {
    if (column.name() == trim(name)) return column;
    if (normalize_typed(column.name()) == typed) alike.push_back(column);
    names.push_back(excerpt(column.name(), 80));
  }
  if (alike.size() == 1) return alike.front();
  const bool names_segment = typed.starts_with(columns::kSegmentPrefix);
  fail("there is no metric '{}'; choose from {}{}", excerpt(name), fmt::join(names, ", "),
       names_segment ? " (capture's segments= records more)" : "");
}

std::string MetricColumn::meaning() const {
  if (metric_) return std::string(kMetrics.at(*metric_).meaning);
  std::string_view segment = name_;
  if (remove_prefix(segment, columns::kSegmentPrefix)) {
    return fmt::format("Share of attention on the {} tokens", segment);
  }
  return "The recorded column " + name_;
}

const StoredTensor* MetricColumn::array_in(const Record& record, Field field) const {
  const bool is_value = field == Field::kValue;
  if (metric_) return record.find(is_value ? arrays::kMetrics : arrays::kErrors);
  return record.find(is_value ? values_array_ : errors_array_);
}

double MetricColumn::read(const Record& record, int64_t index, Field field) const {
  const StoredTensor* array = array_in(record, field);
  if (array == nullptr) return kNaN;
  if (!metric_) return array->load().values<const float>()[index];
  return arrays::metric_in(array->load(index).values<const float>(), *metric_);
}

bool MetricColumn::has_errors(const Run& run) const {
  const auto holds = [&](const auto& entry) {
    return array_in(entry.second, Field::kError) != nullptr;
  };
  return run.sample && (metric_ || std::ranges::any_of(run.records, holds));
}

}  // namespace headscope
