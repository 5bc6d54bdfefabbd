#pragma once

#include <map>
#include <set>
#include <tuple>
#include <vector>

#include "capture/step_tracker.h"

namespace headscope {

/// Writes a run's traces: what each pass of each step ran and skipped, and what came of it.
class GuidanceLog {
 public:
  GuidanceLog(Run& run, const StepTracker& tracker) : run_(run), tracker_(tracker) {}

  void begin_forward();
  void add_call(Stream stream, int block, std::optional<Pass> thrown_away);

  /// No pass means all of the forward's, and no heads the whole attention.
  void add_skip(Stream stream, int block, std::optional<Pass> pass, const std::vector<int>& heads);
  void add_edit(Pass pass);
  void add_note(const std::string& note);
  void add_prediction(Modality modality, const Tensor& denoised);

  /// Frees the predictions that are held for comparison.
  void finish() { predictions_.clear(); }

 private:
  [[nodiscard]] PassTrace& trace_of(Pass pass);
  [[nodiscard]] std::set<Pass> passes() const;
  void compare_with_cond(Modality modality, Pass pass);

  Run& run_;
  const StepTracker& tracker_;
  bool saw_non_finite_ = false;
  std::pair<int, int> step_ = {-1, -1};  ///< The stage and step of the predictions.

  /// By modality, evaluation and pass, and then by row.
  std::map<std::tuple<Modality, int, Pass>, std::map<int, Tensor>> predictions_;
};

}  // namespace headscope
