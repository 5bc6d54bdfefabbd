#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "headscope/analysis.h"
#include "headscope/selectors.h"

namespace headscope {

/// A run's records, narrowed one field at a time. Narrowing to nothing is a UsageError that lists
/// what there was, and names the capture option that records more.
class RecordSet {
 public:
  explicit RecordSet(const Run& run);

  void keep_streams(const std::vector<Stream>& streams);
  void keep_passes(const std::vector<Pass>& passes);
  void keep_blocks(const IndexList& blocks);
  void keep_steps(const IndexList& steps);
  void keep_heads(const IndexList& heads);  ///< The records that have any of them.
  void keep_stage(std::optional<int> stage);
  void keep_evaluation(std::optional<int> evaluation);
  void keep_row(std::optional<int> row);

  /// Never empty, and in the order of their sites.
  [[nodiscard]] const std::vector<const Record*>& records() const { return records_; }

 private:
  std::vector<const Record*> records_;
};

[[nodiscard]] std::vector<const Record*> find_records(const Run& run, const MetricsQuery& query);

/// The records of one head, at all steps and rows that the query leaves open.
[[nodiscard]] std::vector<const Record*> find_head(const Run& run, const HeadQuery& query);

}  // namespace headscope
