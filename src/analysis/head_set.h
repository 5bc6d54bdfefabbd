#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "analysis/metric_column.h"
#include "analysis/non_finite.h"
#include "analysis/stream_segments.h"
#include "headscope/analysis.h"
#include "headscope/selection.h"
#include "headscope/selectors.h"
#include "store/arrays.h"

namespace headscope {

/// One head, with its records at all the steps and rows that a selection leaves open.
struct Head {
  int block = 0;
  int number = 0;
  std::vector<const Record*> records;

  /// Its place along the first axis of a record's metrics and maps.
  [[nodiscard]] int64_t index_in(const Record& record) const;

  [[nodiscard]] std::vector<int> steps() const;
  [[nodiscard]] Head at_step(int step) const;

  /// The mean over its records. NaN if it has none, or if one lacks the metric.
  [[nodiscard]] double metric(const MetricColumn& metric, Field field = Field::kValue) const;
};

/// The tokens on one side of an attention.
struct Tokens {
  int64_t count = 0;
  std::optional<TokenLayout> layout;  ///< Only for video and images.
  std::string kind;
};

/// The heads that a selection names, in the order of its targets and then by number. Never empty.
class HeadSet {
 public:
  /// Without a stream in the selection it takes the first of `preferred` that the run has, and
  /// failing that the run's first.
  HeadSet(const Run& run, const Selection& selection, const std::vector<Stream>& preferred = {});

  /// Of one head whose records have been found already.
  HeadSet(Head head, const Run& run, Selection selection)
      : run_(&run), selection_(std::move(selection)), heads_{std::move(head)} {}

  [[nodiscard]] const Run& run() const { return *run_; }
  [[nodiscard]] const std::vector<Head>& heads() const { return heads_; }
  [[nodiscard]] int64_t size() const { return std::ssize(heads_); }
  [[nodiscard]] const Site& site() const { return heads_.front().records.front()->site; }
  [[nodiscard]] bool step_is_chosen() const { return selection_.step.has_value(); }
  [[nodiscard]] std::vector<int> steps() const;

  /// The context windows that its records are of, each once. None if the clip was sampled whole.
  [[nodiscard]] std::vector<ContextWindow> windows() const;

  enum class Steps { kAveraged, kApart };
  [[nodiscard]] Remarks remarks(Steps treatment = Steps::kAveraged) const;

  void add_note(std::string note) { notes_.push_back(std::move(note)); }

  /// Those that are NaN in any of their records. The remarks name them.
  [[nodiscard]] NanHeads nan_heads() const;

  /// Likewise, but throws if that is all of them.
  [[nodiscard]] NanHeads unranked_heads() const;

  /// Throws unless some head has a value at some step.
  void require_metric(const MetricColumn& metric) const;

  /// A column may be recorded at only some steps. Leaves out the others, so that a mean has a value
  /// and its caption names the steps. Heads that never have the column stay, as gaps.
  void narrow_to_steps_with(const MetricColumn& metric);

  /// Keeps the records that pass and the heads that have any, or returns false and changes nothing
  /// if none does. `lack` says what the others lack, in a note if they were asked for by name.
  [[nodiscard]] bool narrow(const std::function<bool(const Record&, int head)>& passes,
                            std::string_view lack);

  /// Narrows to the heads that fit the stage's grid, if any does. All must then be of one size.
  [[nodiscard]] Tokens narrow_to_tokens(Side side);

  /// As `narrow_to_tokens`, for an analysis, named by `purpose`, that needs the grid.
  [[nodiscard]] TokenLayout narrow_to_grid(Side side, std::string_view purpose);

 private:
  /// Of a model's blocks the last ones are its main ones, so their layout decides.
  [[nodiscard]] std::optional<TokenLayout> narrow_to_last_grid(Side side);

  const Run* run_;
  Selection selection_;
  std::vector<Head> heads_;
  std::vector<std::string> notes_;
};

[[nodiscard]] Selection selection_of(const HeadQuery& query);

/// Calls `work` with each index, on all threads.
void for_each_index(int64_t count, const Execution& execution,
                    const std::function<void(int64_t index)>& work);

}  // namespace headscope
