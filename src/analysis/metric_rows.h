#pragma once

#include "analysis/metric_column.h"
#include "headscope/analysis.h"

namespace headscope {

/// `metrics_table`, and a sentence that says where its heads are NaN, if any is.
struct MetricsListing {
  Table table;
  std::optional<std::string> nan_note;
};

[[nodiscard]] MetricsListing list_metrics(const Run& run, const MetricsQuery& query);

/// `column` is a place in `MetricColumn::all_of` the run.
[[nodiscard]] float cell_of(const MetricRow& row, int64_t column, Field field);

}  // namespace headscope
