#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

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

  /// The mean over its records, of the metrics or the errors. NaN if it has none.
  [[nodiscard]] double metric(Metric metric, const char* array = arrays::kMetrics) const;
};

enum class Side { kQueries, kKeys };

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

  [[nodiscard]] const Run& run() const { return *run_; }
  [[nodiscard]] const std::vector<Head>& heads() const { return heads_; }
  [[nodiscard]] int64_t size() const { return std::ssize(heads_); }
  [[nodiscard]] const Site& site() const { return heads_.front().records.front()->site; }
  [[nodiscard]] bool step_is_chosen() const { return selection_.step.has_value(); }
  [[nodiscard]] std::vector<int> steps() const;

  enum class Steps { kAveraged, kApart };
  [[nodiscard]] Remarks remarks(Steps treatment = Steps::kAveraged) const;

  void add_note(std::string note) { notes_.push_back(std::move(note)); }

  /// Throws unless some head has a value at some step.
  void require_metric(Metric metric) const;

  /// Keeps the records that pass and the heads that have any, or returns false and changes nothing
  /// if none does. `lack` says what the others lack, in a note if they were asked for by name.
  [[nodiscard]] bool narrow(const std::function<bool(const Record&, int head)>& passes,
                            std::string_view lack);

  /// Narrows to the heads that fit the stage's grid, if any does. All must then be of one size.
  [[nodiscard]] Tokens narrow_to_tokens(Side side);

  /// As `narrow_to_tokens`, for an analysis, named by `purpose`, that needs the grid.
  [[nodiscard]] TokenLayout narrow_to_grid(Side side, std::string_view purpose);

 private:
  const Run* run_;
  Selection selection_;
  std::vector<Head> heads_;
  std::vector<std::string> notes_;
};

[[nodiscard]] Selection selection_of(const HeadQuery& query);

/// Calls `work` with the index of each head, on all threads.
void for_each_head(const HeadSet& set, const Execution& execution,
                   const std::function<void(int64_t index)>& work);

}  // namespace headscope
