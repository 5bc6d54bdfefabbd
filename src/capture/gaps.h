#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "capture/step_tracker.h"

namespace headscope {

/// Says in a run's warnings what it lacks: calls that were not seen, lost, or not finite.
class Gaps {
 public:
  explicit Gaps(Run& run) : run_(run) {}

  void begin_forward() { seen_.clear(); }
  void note_call(const CallShape& call) { seen_.emplace(call.stream, call.block); }
  void note_non_finite(const Record& record, const Profile& profile, int batch);

  /// The stream and its blocks will end the sentence.
  void note_loss(const CallShape& call, const std::string& sentence);

  void end_forward(const std::vector<std::pair<Stream, int>>& wanted, const StepTracker& tracker);

  /// Unless the run has this warning already.
  void warn(const std::string& warning);

  [[nodiscard]] bool has_losses() const { return has_losses_; }

 private:
  Run& run_;
  std::set<std::pair<Stream, int>> seen_;
  std::map<std::pair<std::string, Stream>, std::vector<int>> lost_blocks_;
  int non_finite_sites_ = 0;
  bool has_losses_ = false;
};

}  // namespace headscope
