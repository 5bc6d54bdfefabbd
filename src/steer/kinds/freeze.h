#pragma once

#include "steer/kinds/sourced.h"

namespace headscope::kinds {

/// Applies the source's attention map to the live values. Without a source run, it holds the map of
/// one step of the present run.
struct Freeze : SourcedEdit {
  static constexpr EditKind kKind = EditKind::kFreeze;

  Freeze(const Edit& edit, EditScope& scope) : SourcedEdit(edit, scope, {.map = true}) {
    if (source.run) return;
    if (!source.step) {
      fail("a freeze needs a source run, or a source_step= of the present run to hold");
    }
    if (source.stage) fail("source_stage= needs a source run");
    const std::string later_steps = fmt::format("{}-", *source.step + int64_t{1});
    if (edit.steps == "all") scope.steps = IndexList(later_steps, "step");
    if (const std::vector<int> early = scope.steps.below(*source.step); !early.empty()) {
      fail("step {} comes before the step {} that would be held; give steps='{}', or a source run",
           early.front(), *source.step, later_steps);
    }
  }

  void add_actions(ChosenHeads& heads) const {
    if (const auto borrowing = borrow_for(heads)) add_frozen(*borrowing, blend, heads);
  }

  /// Heads with q and k go together. Each imported map is large, so it goes alone.
  static void add_frozen(const Borrowing& borrowing, double amount, ChosenHeads& heads) {
    Action& action = heads.action;
    action.kind = ActionKind::kFreeze;
    action.amount = amount;
    std::vector<std::vector<int>> groups(1);
    for (const int place : action.heads) {
      (borrowing.has_qk(place) ? groups.front() : groups.emplace_back()).push_back(place);
    }
    for (const std::vector<int>& group : groups) {
      if (group.empty()) continue;
      action.heads = group;
      borrowing.fill_freeze(heads.plan.actions.emplace_back(action), heads.slice);
    }
  }
};

}  // namespace headscope::kinds
