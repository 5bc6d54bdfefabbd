#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "forward/seen_calls.h"
#include "forward/step_tracker.h"

namespace headscope {

/// Finds the attentions that ran at some steps of a stage and not at others, as under a step cache
/// such as TeaCache, and the steps at which the model did not run at all.
class SkippedBlocks {
 public:
  using Sites = std::vector<std::pair<Stream, int>>;

  explicit SkippedBlocks(const StepTracker& tracker) : tracker_(tracker) {}

  void begin_forward();

  /// How many steps the present sampler call has, if its sampler says.
  void expect_steps(std::optional<int> steps);

  /// `expected` are the attentions that the host knows to be part of this forward. Returns those
  /// of them that were skipped: not seen now, but in an earlier forward of the same passes.
  Sites end_forward(const SeenCalls& calls, const Sites& expected);

  /// Stages are as edits name them, and the evaluation is 0.
  using SiteFilter = std::function<bool(const Site&)>;
  using StepFilter = std::function<bool(int stage, int step)>;

  /// Phrases such as "self block 1-2 at step 1,3 of stage 0, pass cond".
  [[nodiscard]] std::vector<std::string> describe_blocks(const SiteFilter& matters) const;

  /// Phrases such as "step 2-3 of stage 0". Call it once the sampler has ended.
  [[nodiscard]] std::vector<std::string> describe_steps(const StepFilter& matters) const;

 private:
  /// The forwards of one stage and pass.
  struct History {
    int edited_stage = 0;
    std::vector<int> steps;
    std::map<std::pair<Stream, int>, std::vector<int>> steps_lacked;  ///< Of all that ever ran.
  };

  struct SamplerCall {
    std::optional<int> steps;
    bool names_steps = false;  ///< Otherwise they are only counted, and none can be missed.
    std::set<int> steps_run;
    decltype(Forward::guiders) guiders;
  };

  [[nodiscard]] SamplerCall& present_call();

  const StepTracker& tracker_;
  std::map<std::pair<int, Pass>, History> histories_;
  std::map<int, SamplerCall> sampler_calls_;  ///< By their first stage.
};

/// Ends a sentence on what `SkippedBlocks` found.
inline constexpr const char* kAsUnderCache = "as when a step cache reuses an earlier result";

}  // namespace headscope
