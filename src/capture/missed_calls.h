#pragma once

#include <map>
#include <string>
#include <vector>

#include "capture/filter.h"
#include "forward/seen_calls.h"
#include "forward/skipped_blocks.h"
#include "forward/step_tracker.h"

namespace headscope {

/// Says in a run's warnings what it lacks: calls that were not seen, skipped, lost or not finite.
class MissedCalls {
 public:
  MissedCalls(Run& run, const Filter& filter, const StepTracker& tracker)
      : run_(run), filter_(filter), tracker_(tracker), skipped_(tracker) {}

  void begin_forward();
  void expect_steps(std::optional<int> steps) { skipped_.expect_steps(steps); }
  void note_call(const CallShape& call) { calls_.note_call(call.stream, call.block); }
  void note_hidden(Stream stream, int block, const std::string& cause) {
    calls_.note_hidden(stream, block, cause);
  }
  void note_non_finite(const Record& record, const Profile& profile, int batch);

  /// The stream and its blocks will end the sentence.
  void note_loss(const CallShape& call, const std::string& sentence);

  /// `wanted` are the attentions that the host expected and the filter takes.
  void end_forward(const std::vector<std::pair<Stream, int>>& wanted);

  /// Warnings on the steps that each block lacks so far.
  [[nodiscard]] std::vector<std::string> skipped_blocks() const;
  void warn_of_skipped_blocks();

  /// Likewise on the steps at which the model did not run.
  [[nodiscard]] std::vector<std::string> skipped_steps() const;

  /// Unless the run has this warning already.
  void warn(const std::string& warning);

  [[nodiscard]] bool has_losses() const { return has_losses_; }

 private:
  Run& run_;
  const Filter& filter_;
  const StepTracker& tracker_;
  SkippedBlocks skipped_;
  SeenCalls calls_;
  std::map<std::pair<std::string, Stream>, std::vector<int>> lost_blocks_;
  int non_finite_sites_ = 0;
  bool has_losses_ = false;
};

}  // namespace headscope
