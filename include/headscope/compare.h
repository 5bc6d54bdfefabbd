#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "headscope/metrics.h"
#include "headscope/run.h"
#include "headscope/selection.h"
#include "headscope/table.h"

namespace headscope {

/// Of the values that are not NaN. The deviation is the population's.
struct Statistics {
  double min = 0;
  double max = 0;
  double mean = 0;
  double std = 0;

  [[nodiscard]] static Statistics of(const std::vector<double>& values);
  [[nodiscard]] std::string describe() const;
};

struct Comparison {
  struct Row {
    int block = 0;
    int head = 0;
    double a = 0;
    double b = 0;
    double difference = 0;  ///< A less B, in the unit of the mode.
  };

  Metric metric = kEntropy;
  std::string mode;
  std::vector<Row> rows;  ///< The heads of both runs, by the size of their difference.
  Statistics a;
  Statistics b;
  Remarks remarks;
  std::string column = {};  ///< If not empty, this column of the runs was compared, not `metric`.

  /// The name of whichever was.
  [[nodiscard]] std::string metric_name() const;

  [[nodiscard]] Table table(std::optional<int> top = {}) const;
};

/// `mode` is absolute (A - B), relative_pct (over the larger of the two, in percent) or zscore
/// (over the deviation of both runs' values together).
[[nodiscard]] Comparison compare(const Run& a, const Run& b, Metric metric,
                                 std::string_view mode = "absolute",
                                 const Selection& selection = {});

/// As `compare`, by the name of a built-in metric or of a column that both runs have.
[[nodiscard]] Comparison compare_column(const Run& a, const Run& b, std::string_view name,
                                        std::string_view mode = "absolute",
                                        const Selection& selection = {});

struct CandidateOptions {
  std::string metrics = "temporal,frame_dist_mean_norm,frame_dist_std_norm";
  int top = 12;
  int controls = 12;
  std::string control_mode = "lowest_score";  ///< Or random.
  uint64_t seed = 0;
};

struct Candidates {
  struct Row {
    int block = 0;
    int head = 0;
    double score = 0;             ///< The mean size of `zscores`.
    std::vector<double> zscores;  ///< One for each of `names`.
  };

  std::vector<Metric> metrics;  ///< The built-in ones among `names`.
  std::vector<Row> candidates;  ///< Highest score first.
  std::vector<Row> controls;    ///< Lowest score first; never a candidate.
  Remarks remarks;
  std::vector<std::string> names = {};  ///< Of the metrics and columns that were scored.

  /// `group` is candidates, controls or both.
  [[nodiscard]] Table table(std::string_view group = "both") const;
};

/// The heads that differ most between two runs over several metrics, and heads to test them
/// against.
[[nodiscard]] Candidates candidates(const Run& a, const Run& b,
                                    const CandidateOptions& options = {},
                                    const Selection& selection = {});

}  // namespace headscope
