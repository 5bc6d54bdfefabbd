#pragma once

#include <map>
#include <set>

#include "forward/step_tracker.h"
#include "headscope/steering.h"

namespace headscope {

/// The layout of a call's queries or keys, if they are video, an image or audio.
[[nodiscard]] std::optional<TokenLayout> query_layout(const Stage& stage, Stream stream,
                                                      int64_t queries);
[[nodiscard]] std::optional<TokenLayout> key_layout(const Stage& stage, Stream stream,
                                                    int64_t keys);

/// Which of the source's tensors an edit takes. A freeze takes the map.
struct Use {
  bool q = false;
  bool k = false;
  bool v = false;
  bool map = false;
  bool output = false;
};

struct SourceOptions {
  std::shared_ptr<const Run> run;  ///< Null for the present run, of which `step` is then held.
  std::optional<int> step;
  std::optional<int> stage;
  Use use;
};

/// The run that a transfer, freeze or patch takes from.
class Source {
 public:
  /// `pivots` is where the present run's held steps are put.
  Source(const SourceOptions& options, const std::shared_ptr<const Run>& pivots);

  [[nodiscard]] const Run& run() const { return *run_; }
  [[nodiscard]] const Use& use() const { return use_; }
  [[nodiscard]] bool is_pivot() const { return is_pivot_; }
  [[nodiscard]] std::optional<int> step() const { return step_; }

  /// The step that is taken, if it is a fixed one. A model that takes over after the step that a
  /// freeze holds has other heads, so it holds its own first step.
  [[nodiscard]] std::optional<int> step_for(const StepTracker& now) const;

  /// Whether it has what the edit needs of a head, at some step that the edit could take.
  [[nodiscard]] bool holds(Stream stream, int block, int head) const;
  [[nodiscard]] bool holds(Stream stream, int block, int head, Pass pass) const;
  [[nodiscard]] bool holds_block(Stream stream, int block) const;

  /// The record that stands in at a live site. Throws if it lacks any of the heads.
  [[nodiscard]] const Record& find(const Site& live, int row, const std::vector<int>& heads,
                                   const StepTracker& now) const;

  /// A caution if the record is of another part of the clip than the live window.
  [[nodiscard]] std::optional<std::string> warning(
      const Record& record, const std::optional<ContextWindow>& window) const;

  /// Throws a UsageError that lists what is held, and how to record `wanted`.
  [[noreturn]] void fail_without(Stream stream, const std::string& wanted) const;

 private:
  struct KeptHeads {
    Stream stream = Stream::kSelf;
    std::set<int> heads;
    std::set<std::pair<int, Pass>> passes_of_heads;
  };

  [[nodiscard]] bool has_head(const Record& record, int head) const;

  /// The stages and evaluations at which to look for a site's record, best first.
  [[nodiscard]] std::vector<std::pair<int, int>> candidates(
      const Site& site, const std::optional<ContextWindow>& window) const;

  std::shared_ptr<const Run> run_;
  Use use_;
  bool is_pivot_;
  std::optional<int> step_;
  std::optional<int> stage_;
  std::map<std::pair<Stream, int>, KeptHeads> held_;
  std::set<int> stages_;
};

}  // namespace headscope
