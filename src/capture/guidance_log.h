#pragma once

#include <map>
#include <set>
#include <tuple>
#include <vector>

#include "forward/seen_calls.h"
#include "forward/step_tracker.h"

namespace headscope {

/// Writes a run's traces: what each pass of each step ran and skipped, and what came of it.
class GuidanceLog {
 public:
  GuidanceLog(Run& run, const StepTracker& tracker) : run_(run), tracker_(tracker) {}

  void begin_forward();
  void add_call(const CallShape& call, std::optional<Pass> thrown_away);
  void add_hidden(Stream stream, int block, const std::string& cause);

  /// No pass means all of the forward's, and no heads the whole attention.
  void add_skip(Stream stream, int block, std::optional<Pass> pass, const std::vector<int>& heads);
  void add_edit(Pass pass);
  void add_note(const std::string& note);
  void add_prediction(Modality modality, const Tensor& denoised);
  void end_forward();

  /// Frees the predictions that are held for comparison.
  void finish() { predictions_.clear(); }

 private:
  using Rows = std::map<int, Tensor>;

  [[nodiscard]] Moment moment_of(Pass pass) const;
  [[nodiscard]] PassTrace& trace_of(Pass pass);
  [[nodiscard]] std::set<Pass> passes() const;
  void compare_with_cond(Modality modality, const std::map<Moment, Rows>& predictions);

  Run& run_;
  const StepTracker& tracker_;
  bool saw_non_finite_ = false;
  SeenCalls calls_;
  std::pair<int, int> step_ = {-1, -1};  ///< The sampler call's first stage, and the step.

  /// Of that step, by modality and by the stage and number of the latents that they denoise.
  std::map<std::tuple<Modality, int, int64_t>, std::map<Moment, Rows>> predictions_;
};

}  // namespace headscope
