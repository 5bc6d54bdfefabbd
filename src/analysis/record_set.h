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

  /// Unless one of the two has them by name or number, or no other blocks are left.
  void drop_text_refiners(const IndexList& blocks, const Targets& targets);

  void keep_steps(const IndexList& steps);
  void keep_heads(const IndexList& heads);  ///< The records that have any of them.
  void keep_stage(std::optional<int> stage);
  void keep_evaluation(std::optional<int> evaluation);
  void keep_row(std::optional<int> row);

  /// cond if any record has it.
  [[nodiscard]] Pass first_pass() const;

  /// Never empty, and in the order of their sites.
  [[nodiscard]] const std::vector<const Record*>& records() const { return records_; }

 private:
  const BlockLists* block_lists_;
  std::vector<const Record*> records_;
};

[[nodiscard]] std::vector<const Record*> find_records(const Run& run, const MetricsQuery& query);

/// As `parse_stream` among the run's streams, with advice if it names another.
[[nodiscard]] Stream parse_held_stream(const std::vector<Stream>& held, std::string_view name);

/// Throws unless each item of `wanted` has a member in `held`. `option` is the capture option that
/// records more, if there is one.
void require_numbers(const std::vector<int>& held, const IndexList& wanted, std::string_view noun,
                     std::string_view option);

/// A sentence that names the stage or evaluation taken by default, if the run has others.
[[nodiscard]] std::optional<std::string> note_others(const Run& run, int stage,
                                                     std::optional<int> chosen_stage,
                                                     std::optional<int> chosen_evaluation);

/// That sentence, for the defaults that are to be named.
[[nodiscard]] std::optional<std::string> note_taken(int stage, bool names_stage,
                                                    bool names_evaluation);

}  // namespace headscope
