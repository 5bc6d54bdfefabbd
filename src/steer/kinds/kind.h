// What the kinds of edit share. A kind is a struct that derives from `HeadEdit`, and is listed in
// steer/effect.h. scale.h is the simplest. Each has:
//
// - `kKind`, its value of the public enum;
// - `fields()`, its own plain fields of `Edit`, for recipes and descriptions;
// - a constructor that checks and copies those fields, and may narrow where the edit applies;
// - `add_actions`, which plans what is done to the heads that were chosen.
#pragma once

#include <cmath>

#include "core/fail.h"
#include "forward/step_tracker.h"
#include "steer/edit_fields.h"
#include "steer/scope.h"
#include "steer/source.h"

namespace headscope::kinds {

/// The heads of one batch row that an edit applies to, and the plan that it adds to.
struct ChosenHeads {
  Action action;  ///< A start for each action: it has the row, the heads and the gate.
  const CallShape& call;
  const QuerySlice& slice;
  const StepTracker& now;
  const std::optional<Source>& source;
  SteerPlan& plan;
  std::vector<std::string>& warnings;

  /// An action with the `neutral` amount would change nothing, and is left out.
  void add(ActionKind kind, double amount, double neutral) {
    action.kind = kind;
    action.amount = amount;
    if (amount != neutral || action.live_factors) plan.actions.push_back(action);
  }
};

/// A kind hides those of these defaults that do not suit it.
struct HeadEdit {
  /// Whether it is usually given all blocks, so that a refiner among them is no mistake.
  static constexpr bool kSuitsAllBlocks = false;

  /// Whether it reaches a refiner of the text that its targets hold, but do not name.
  static constexpr bool kReachesTextRefiners = true;

  /// Those of the model's streams that it is for.
  [[nodiscard]] static std::vector<Stream> streams_of(const Edit& edit,
                                                      const std::vector<Stream>& all) {
    return parse_streams(edit.stream, all);
  }

  /// Throws if the edit has no meaning in this stream.
  static void check_stream(Stream /*stream*/) {}

  /// Throws if it cannot apply to just `count` of a call's heads.
  static void check_heads(const CallShape& /*call*/, int64_t /*count*/) {}

  [[nodiscard]] static bool applies_to(const Forward& /*forward*/) { return true; }

  /// Whether it has anything to do in a stream whose tokens lie so.
  [[nodiscard]] static bool suits(const Stage& /*layouts*/, Stream /*stream*/) { return true; }
};

inline void require_finite(const Edit& edit, double number) {
  if (!std::isfinite(static_cast<float>(number))) {
    fail("the numbers of a {} must be finite", name_of(edit.kind));
  }
}

}  // namespace headscope::kinds
