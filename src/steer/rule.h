#pragma once

#include "steer/effect.h"
#include "steer/gate.h"

namespace headscope {

/// An edit of heads on one model. It chooses the heads in each call, and has its kind plan for
/// them.
class Rule {
 public:
  /// `pivots` is where the present run's held steps are put.
  Rule(Edit edit, const std::vector<Stream>& streams, BlockLists block_lists,
       const std::shared_ptr<const Run>& pivots);

  [[nodiscard]] const Edit& edit() const { return edit_; }
  [[nodiscard]] bool was_applied() const { return was_applied_; }

  /// Whether it is for this forward's stage and step, and for a pass that it has in a stream.
  [[nodiscard]] bool is_active(const StepTracker& now, Stream stream) const;
  [[nodiscard]] bool is_at_pivot(const StepTracker& now) const;
  [[nodiscard]] bool names_block(Stream stream, int block) const;
  [[nodiscard]] bool names_step(int stage, int step) const;
  [[nodiscard]] bool names_site(const Site& site) const;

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
  [[nodiscard]] bool suits(const Stage& layouts, Stream stream) const;
  [[nodiscard]] bool spares(int block) const;
  void warn_of_refiner(int block);
  void check_entry(const Targets::Entry& entry, const std::vector<CallShape>& calls) const;
  void add_to_row(Action action, const CallShape& call, const QuerySlice& slice,
                  const StepTracker& now, SteerPlan& plan);

  Edit edit_;
  EditScope scope_;
  BlockLists block_lists_;
  std::vector<IndexList> numbers_;  ///< The targets' blocks that were not given by their names.
  Effect effect_;
  std::vector<Stream> streams_;
  std::optional<Source> source_;
  Gate gate_;
  std::vector<std::string> warnings_;
  bool was_applied_ = false;
};

}  // namespace headscope
