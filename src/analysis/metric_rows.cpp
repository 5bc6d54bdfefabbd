#include <algorithm>
#include <cmath>
#include <memory>
#include <tuple>

#include "analysis/ranking.h"
#include "analysis/record_set.h"
#include "core/fail.h"
#include "core/numbers.h"
#include "store/arrays.h"

namespace headscope {
namespace {

/// The mean of the metrics of one head in several records.
class MeanRow {
 public:
  void add(std::span<const float> values, std::span<const float> errors) {
    for (int metric = 0; metric < kMetricCount; ++metric) {
      values_.at(metric) += values[metric];
      if (!errors.empty()) errors_.at(metric) += errors[metric];
    }
    ++count_;
  }

  /// All records sample the same queries, so their errors may all point one way: the mean of the
  /// errors is the bound that holds even then.
  void write(MetricRow& row) const {
    for (int metric = 0; metric < kMetricCount; ++metric) {
      row.values.at(metric) = static_cast<float>(values_.at(metric) / count_);
      row.errors.at(metric) = static_cast<float>(errors_.at(metric) / count_);
    }
  }

 private:
  std::array<double, kMetricCount> values_{};
  std::array<double, kMetricCount> errors_{};
  int count_ = 0;
};

void append_rows(const Site& site, const std::vector<const Record*>& records,
                 const IndexList& heads, std::vector<MetricRow>& rows) {
  std::map<int, MeanRow> means;
  for (const Record* record : records) {
    const Tensor values = record->find(arrays::kMetrics)->load();
    const StoredTensor* stored_errors = record->find(arrays::kErrors);
    const Tensor errors =
        stored_errors != nullptr ? stored_errors->load() : Tensor(DType::kFloat32, {0, 0});
    for (int64_t i = 0; i < std::ssize(record->heads); ++i) {
      if (!heads.contains(record->heads[i])) continue;
      means[record->heads[i]].add(values.values<const float>({i}), errors.values<const float>({i}));
    }
  }
  for (const auto& [head, mean] : means) {
    MetricRow row{
        .site = site, .head = head, .sigma = site.step < 0 ? kNaN : records.front()->sigma};
    mean.write(row);
    rows.push_back(row);
  }
}

void rank(std::vector<MetricRow>& rows, Metric metric, bool ascending) {
  const auto place = [&](const MetricRow& row) {
    const float value = row.values.at(metric);
    const bool missing = std::isnan(value);
    const float order = ascending ? value : -value;
    return std::tuple(missing, missing ? 0 : order, row.site.block, row.head);
  };
  std::stable_sort(rows.begin(), rows.end(),
                   [&](const MetricRow& a, const MetricRow& b) { return place(a) < place(b); });
  if (std::isnan(rows.front().values.at(metric))) fail_without_metric(metric);
}

std::vector<Cell> cells_of(const MetricRow& row, bool with_errors) {
  std::vector<Cell> cells = {std::string(name_of(row.site.stream)),
                             int64_t{row.site.block},
                             int64_t{row.head},
                             int64_t{row.site.stage},
                             row.site.step < 0 ? Cell() : Cell(int64_t{row.site.step}),
                             int64_t{row.site.evaluation},
                             row.sigma,
                             std::string(name_of(row.site.pass))};
  cells.insert(cells.end(), row.values.begin(), row.values.end());
  if (with_errors) cells.insert(cells.end(), row.errors.begin(), row.errors.end());
  return cells;
}

}  // namespace

std::vector<MetricRow> metric_rows(const Run& run, const MetricsQuery& query) {
  const IndexList heads(query.heads, "head");
  std::map<Site, std::vector<const Record*>> groups;
  for (const Record* record : find_records(run, query)) {
    Site site = record->site;
    if (query.mean_steps) site.step = -1;
    groups[site].push_back(record);
  }
  std::vector<MetricRow> rows;
  for (const auto& [site, records] : groups) {
    append_rows(site, records, heads, rows);
  }
  if (query.sort) rank(rows, *query.sort, query.ascending);
  rows.resize(top_count(query.top, std::ssize(rows)));
  return rows;
}

Table metrics_table(const Run& run, const MetricsQuery& query) {
  Table table;
  table.columns = {"stream", "block", "head", "stage", "step", "evaluation", "sigma", "pass"};
  for (const MetricInfo& metric : kMetrics) {
    table.columns.emplace_back(metric.name);
  }
  const bool with_errors = run.sample.has_value();
  for (const MetricInfo& metric : kMetrics) {
    if (with_errors) table.columns.push_back(fmt::format("{}_error", metric.name));
  }
  const auto rows = std::make_shared<const std::vector<MetricRow>>(metric_rows(run, query));
  table.rows = std::ssize(*rows);
  table.row = [rows, with_errors](int64_t index) { return cells_of(rows->at(index), with_errors); };
  return table;
}

}  // namespace headscope
