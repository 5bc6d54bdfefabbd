#include "analysis/metric_rows.h"

#include <algorithm>
#include <cmath>
#include <memory>
#include <tuple>

#include "analysis/non_finite.h"
#include "analysis/ranking.h"
#include "analysis/record_set.h"
#include "core/fail.h"
#include "core/numbers.h"
#include "store/arrays.h"
#include "store/columns.h"

namespace headscope {
namespace {

/// The mean of one head's metrics and columns over several records.
class MeanRow {
 public:
  explicit MeanRow(size_t width) : sums_(width) {}

  void add(size_t column, float value, float error) {
    Sum& sum = sums_[column];
    sum.value += value;
    sum.error += error;
    ++sum.count;
  }

  /// All records sample the same queries, so their errors may all point one way: the mean of the
  /// errors is the bound that holds even then.
  void append_to(std::vector<float>& cells, Field field) const {
    for (const Sum& sum : sums_) {
      const double total = field == Field::kValue ? sum.value : sum.error;
      cells.push_back(sum.count > 0 ? static_cast<float>(total / sum.count) : kNaN);
    }
  }

 private:
  struct Sum {
    double value = 0;
    double error = 0;
    int count = 0;
  };

  std::vector<Sum> sums_;
};

/// The rows of a query, in less than half the memory of as many `MetricRow`s.
class PackedRows {
 public:
  PackedRows(const Run& run, const MetricsQuery& query)
      : columns_(MetricColumn::all_of(run)), has_errors_(run.sample.has_value()), nan_heads_(run) {
    std::optional<MetricColumn> sort = query.sort;
    if (query.sort_column) sort = MetricColumn::find(run, *query.sort_column);
    const IndexList heads(query.heads, "head");
    std::map<Site, std::vector<const Record*>> groups;
    size_t most_rows = 0;
    for (const Record* record : find_records(run, query)) {
      Site site = record->site;
      if (query.mean_steps) site.step = -1;
      if (groups[site].empty()) most_rows += record->heads.size();
      groups[site].push_back(record);
    }
    rows_.reserve(most_rows);
    values_.reserve(most_rows * columns_.size());
    errors_.reserve(has_errors_ ? values_.capacity() : 0);
    for (const auto& [site, records] : groups) {
      append(site, records, heads);
    }
    order_ = all_indices(std::ssize(rows_));
    if (sort) rank(*sort, query.ascending);
    order_.resize(top_count(query.top, size()));
  }

  [[nodiscard]] int64_t size() const { return std::ssize(order_); }
  [[nodiscard]] const NanHeads& nan_heads() const { return nan_heads_; }
  [[nodiscard]] const std::vector<MetricColumn>& columns() const { return columns_; }

  [[nodiscard]] MetricRow at(int64_t index) const {
    const int place = order_.at(index);
    const auto& [site, sigma] = sites_[rows_[place].site];
    MetricRow row{site, rows_[place].head, sigma};
    const auto unpack = [&](const std::vector<float>& cells, auto& built_in, auto& named) {
      const auto own = std::span(cells).subspan(place * columns_.size(), columns_.size());
      std::copy_n(own.begin(), kMetricCount, built_in.begin());
      named.assign(own.begin() + kMetricCount, own.end());
    };
    unpack(values_, row.values, row.columns);
    if (has_errors_) unpack(errors_, row.errors, row.column_errors);
    return row;
  }

 private:
  struct Row {
    int site = 0;  ///< Its place in `sites_`.
    int head = 0;
  };

  /// For each head of a record, the mean that it goes into, or null if it was not asked for.
  using Means = std::vector<MeanRow*>;

  void add_built_in(const Record& record, const Means& means) {
    const Tensor values = record.find(arrays::kMetrics)->load();
    const StoredTensor* stored_errors = record.find(arrays::kErrors);
    const Tensor errors =
        stored_errors != nullptr ? stored_errors->load() : Tensor(DType::kFloat32, {0, 0});
    for (int64_t i = 0; i < std::ssize(means); ++i) {
      if (means[i] == nullptr) continue;
      const std::span<const float> own = values.values<const float>({i});
      const std::span<const float> own_errors = errors.values<const float>({i});
      for (int metric = 0; metric < kMetricCount; ++metric) {
        means[i]->add(metric, arrays::metric_in(own, metric),
                      own_errors.empty() ? 0 : arrays::metric_in(own_errors, metric));
      }
      nan_heads_.check(record.site, record.heads[i], own[kEntropy]);
    }
  }

  void add_column(const Record& record, size_t column, const Means& means) const {
    const StoredTensor* stored = columns_[column].array_in(record);
    if (stored == nullptr) return;
    const StoredTensor* stored_errors = columns_[column].array_in(record, Field::kError);
    const Tensor values = stored->load();
    const Tensor errors =
        stored_errors != nullptr ? stored_errors->load() : Tensor::full(values.shape(), kNaN);
    for (size_t i = 0; i < means.size(); ++i) {
      if (means[i] == nullptr) continue;
      means[i]->add(column, values.values<const float>()[i], errors.values<const float>()[i]);
    }
  }

  void append(const Site& site, const std::vector<const Record*>& records, const IndexList& heads) {
    std::map<int, MeanRow> by_head;
    for (const Record* record : records) {
      Means means;
      for (const int head : record->heads) {
        const bool is_wanted = heads.contains(head);
        means.push_back(is_wanted ? &by_head.try_emplace(head, columns_.size()).first->second
                                  : nullptr);
      }
      add_built_in(*record, means);
      for (size_t column = kMetricCount; column < columns_.size(); ++column) {
        add_column(*record, column, means);
      }
    }
    for (const auto& [head, mean] : by_head) {
      rows_.push_back({static_cast<int>(sites_.size()), head});
      mean.append_to(values_, Field::kValue);
      if (has_errors_) mean.append_to(errors_, Field::kError);
    }
    sites_.emplace_back(site, site.step < 0 ? kNaN : records.front()->sigma);
  }

  [[nodiscard]] float value_at(int row, size_t column) const {
    return values_[row * columns_.size() + column];
  }

  void rank(const MetricColumn& metric, bool ascending) {
    if (!nan_heads_.empty()) {
      std::erase_if(order_, [&](int row) { return !std::isfinite(value_at(row, kEntropy)); });
      if (order_.empty()) nan_heads_.fail_as_nothing_is_left();
    }
    const size_t column = index_of(columns_, metric).value();
    std::ranges::stable_sort(order_, {}, [&](int index) {
      const Row& row = rows_[index];
      const float value = value_at(index, column);
      const bool missing = std::isnan(value);
      const float order = ascending ? value : -value;
      return std::tuple(missing, missing ? 0 : order, sites_[row.site].first.block, row.head);
    });
    if (!order_.empty() && !std::isnan(value_at(order_.front(), column))) return;
    fail_without_metric(metric, nan_heads_);
  }

  std::vector<MetricColumn> columns_;
  bool has_errors_;
  NanHeads nan_heads_;
  std::vector<std::pair<Site, double>> sites_;  ///< With their sigmas.
  std::vector<Row> rows_;
  std::vector<float> values_;  ///< [rows, columns]
  std::vector<float> errors_;
  std::vector<int> order_;
};

/// `with_errors` are places among the built-in metrics and the columns.
std::vector<Cell> cells_of(const MetricRow& row, const std::vector<int>& with_errors) {
  std::vector<Cell> cells = {std::string(name_of(row.site.stream)),
                             int64_t{row.site.block},
                             int64_t{row.head},
                             int64_t{row.site.stage},
                             row.site.step < 0 ? Cell() : Cell(int64_t{row.site.step}),
                             int64_t{row.site.evaluation},
                             row.sigma,
                             std::string(name_of(row.site.pass))};
  cells.insert(cells.end(), row.values.begin(), row.values.end());
  cells.insert(cells.end(), row.columns.begin(), row.columns.end());
  for (const int column : with_errors) {
    cells.emplace_back(cell_of(row, column, Field::kError));
  }
  return cells;
}

}  // namespace

float cell_of(const MetricRow& row, int64_t column, Field field) {
  const bool is_value = field == Field::kValue;
  if (column < kMetricCount) return (is_value ? row.values : row.errors).at(column);
  return (is_value ? row.columns : row.column_errors).at(column - kMetricCount);
}

std::vector<MetricRow> metric_rows(const Run& run, const MetricsQuery& query) {
  const PackedRows packed(run, query);
  std::vector<MetricRow> rows;
  rows.reserve(packed.size());
  for (int64_t i = 0; i < packed.size(); ++i) {
    rows.push_back(packed.at(i));
  }
  return rows;
}

Table metrics_table(const Run& run, const MetricsQuery& query) {
  return list_metrics(run, query).table;
}

MetricsListing list_metrics(const Run& run, const MetricsQuery& query) {
  const auto rows = std::make_shared<const PackedRows>(run, query);
  const std::vector<MetricColumn>& metrics = rows->columns();
  Table table;
  table.columns.assign(columns::kLabels.begin(), columns::kLabels.end());
  for (const MetricColumn& metric : metrics) {
    table.columns.push_back(metric.name());
  }
  std::vector<int> with_errors;
  for (int i = 0; i < std::ssize(metrics); ++i) {
    if (!metrics[i].has_errors(run)) continue;
    with_errors.push_back(i);
    table.columns.push_back(fmt::format("{}{}", metrics[i].name(), columns::kErrorSuffix));
  }
  table.rows = rows->size();
  table.row = [rows, with_errors](int64_t index) { return cells_of(rows->at(index), with_errors); };
  const NanHeads& nan_heads = rows->nan_heads();
  return {with_block_names(table, run.block_lists),
          nan_heads.empty() ? std::nullopt : std::optional(nan_heads.note())};
}

}  // namespace headscope
