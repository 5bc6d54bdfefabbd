#pragma once

#include "capture/step_tracker.h"
#include "steer/source.h"

namespace headscope {

/// An edit of heads, with its selectors read. It makes that edit's part of each plan.
class Rule {
 public:
  /// `pivots` is where the present run's held steps are put.
  Rule(Edit edit, const std::vector<Stream>& streams, const std::shared_ptr<const Run>& pivots);

  [[nodiscard]] const Edit& edit() const { return edit_; }
  [[nodiscard]] bool was_applied() const { return was_applied_; }

  /// Whether it is for this forward's stage and step, and for one of its passes.
  [[nodiscard]] bool is_active(const StepTracker& now) const;
  [[nodiscard]] bool is_at_pivot(const StepTracker& now) const;
  [[nodiscard]] bool names_block(Stream stream, int block) const;

  /// The model's numbers of the heads that it edits, whichever process computes them.
  [[nodiscard]] std::vector<int> heads_in(const CallShape& call) const;

  void check_targets(const StageOutline& model) const;
  void check_stage(const StageOutline& outline, const StepTracker& now);

  void add_actions(const CallShape& call, const QuerySlice& slice, const StepTracker& now,
                   SteerPlan& plan);

  /// Hands over the cautions that have come up.
  [[nodiscard]] std::vector<std::string> take_warnings() { return std::exchange(warnings_, {}); }

 private:
  /// The heads that are edited in a pass. Those that must borrow from another pass come apart.
  [[nodiscard]] std::vector<std::vector<int>> group_for(Pass pass, const CallShape& call,
                                                        const std::vector<int>& heads) const;
  [[nodiscard]] const Tensor& zone_gate(const CallShape& call, const StepTracker& now);
  void check_entry(const Targets::Entry& entry, const std::vector<CallShape>& calls) const;
  void add_to_row(Action action, const CallShape& call, const QuerySlice& slice,
                  const StepTracker& now, SteerPlan& plan);
  void add_borrowed(Action action, const CallShape& call, const QuerySlice& slice,
                    const StepTracker& now, SteerPlan& plan);

  Edit edit_;
  Targets targets_;
  std::vector<Stream> streams_;
  IndexList steps_;
  IndexList stages_;
  IndexList rows_;
  std::vector<Pass> passes_;
  std::optional<Source> source_;
  std::map<int, Tensor> zone_of_stage_;
  std::vector<std::string> warnings_;
  bool was_applied_ = false;
};

}  // namespace headscope
