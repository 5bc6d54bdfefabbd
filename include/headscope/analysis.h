#pragma once

#include <array>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "headscope/metrics.h"
#include "headscope/run.h"
#include "headscope/table.h"

namespace headscope {

/// Which metrics to list. Selectors are text as users type it. Asking for what the run does not
/// hold is a UsageError that lists what it does.
struct MetricsQuery {
  std::string streams = "all";
  std::string blocks = "all";
  std::string heads = "all";
  std::string steps = "all";
  std::string passes = "all";
  std::optional<int> stage = {};
  std::optional<int> evaluation = {};
  std::optional<int> row = {};  ///< Otherwise the rows of a pass are averaged.
  bool mean_steps = false;      ///< Average the steps too.

  /// Ranks, highest first; ties go to the lower block, then head. A ranking takes the last stage
  /// and evaluation 0 unless told otherwise.
  std::optional<Metric> sort = {};
  bool ascending = false;
  std::optional<int> top = {};

  /// In place of `sort`: the name of a built-in metric or of one of the run's columns.
  std::optional<std::string> sort_column = {};

  [[nodiscard]] bool ranks() const { return sort || sort_column; }
};

struct MetricRow {
  Site site;  ///< The step is -1 for a mean over steps.
  int head = 0;
  double sigma = 0;
  std::array<float, kMetricCount> values{};
  std::array<float, kMetricCount> errors{};  ///< 0 unless the run was sampled.

  /// One for each of `Run::columns`: the mean over the records that have it, or else NaN.
  std::vector<float> columns = {};
  std::vector<float> column_errors = {};  ///< Empty unless the run was sampled.
};

[[nodiscard]] std::vector<MetricRow> metric_rows(const Run& run, const MetricsQuery& query = {});

/// `metric_rows` with named columns; a sampled run has a `<metric>_error` for each metric that
/// comes from the sample.
[[nodiscard]] Table metrics_table(const Run& run, const MetricsQuery& query = {});

/// Names one head. Steps and rows are averaged unless one is chosen.
struct HeadQuery {
  int block = 0;
  int head = 0;
  std::optional<std::string> stream = {};  ///< Default: the run's first, such as video_self.
  std::optional<int> stage = {};           ///< Default: the last.
  std::optional<int> step = {};
  std::optional<int> evaluation = {};    ///< Default: 0.
  std::optional<std::string> pass = {};  ///< Default: cond, or else the run's first.
  std::optional<int> row = {};
};

/// A sentence that names the stage or evaluation taken by default, if the run has others.
[[nodiscard]] std::optional<std::string> note_defaults(const Run& run, const HeadQuery& query);
[[nodiscard]] std::optional<std::string> note_defaults(const Run& run, const MetricsQuery& query);

/// fp32 [keys] and [queries].
[[nodiscard]] Tensor key_map(const Run& run, const HeadQuery& query);
[[nodiscard]] Tensor query_map(const Run& run, const HeadQuery& query);
[[nodiscard]] Tensor probe_map(const Run& run, const std::string& name, const HeadQuery& query);

/// A kept head's tensors at one step and row: fp32 [tokens, dim].
struct KeptTensors {
  Tensor q;
  Tensor k;
  std::optional<Tensor> v;
};

[[nodiscard]] KeptTensors kept_tensors(const Run& run, const HeadQuery& query);

/// Part of an attention map. No list means all.
struct MapPart {
  std::optional<std::vector<int>> queries = {};
  std::optional<std::vector<int>> keys = {};
  std::string max_size = "2GB";  ///< A larger result is refused before it is allocated.
};

/// Rows, columns or the whole of a kept head's map, recomputed with its mask: fp32 [queries, keys].
[[nodiscard]] Tensor attention_map(const Run& run, const HeadQuery& query, const MapPart& part = {},
                                   const Execution& execution = {});

/// For each stage, the segments of each recorded stream. Where none were declared, they follow from
/// the grid and the kind of stream, and tokens around the grid are named "extra".
[[nodiscard]] std::vector<std::map<Stream, StreamSegments>> run_segments(const Run& run);

/// One row for each stage, stream and pass: what the run holds.
[[nodiscard]] Table contents_table(const Run& run);

/// One row for each stage, stream, pass and block that keeps q and k.
[[nodiscard]] Table kept_table(const Run& run);

/// What made the run, as pairs of a label and a line of text.
[[nodiscard]] std::vector<std::pair<std::string, std::string>> run_facts(const Run& run);

/// The facts, the contents and the warnings, for people. As JSON it has the settings in full.
[[nodiscard]] std::string describe_run(const Run& run, TableFormat format = TableFormat::kText);

}  // namespace headscope
