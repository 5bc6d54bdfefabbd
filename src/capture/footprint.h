#pragma once

#include <cstdint>

#include "capture/filter.h"
#include "forward/step_tracker.h"

namespace headscope {

/// The bytes that one batch row of a call adds to a run, masks aside.
struct Footprint {
  int64_t metrics = 0;    ///< Each step. Small, so never spilled.
  int64_t step_maps = 0;  ///< Each step.
  int64_t kept = 0;       ///< Each step that keeps q and k.
  int64_t mean_maps = 0;  ///< Once a stage.
};

[[nodiscard]] Footprint footprint_of(const CallShape& call, const Filter& filter);

struct StageSize {
  int64_t bulk = 0;      ///< What counts against the budgets.
  int64_t total = 0;     ///< For one step if their number is not known.
  int64_t per_step = 0;  ///< What each further step adds.
};

/// The outline's calls are those of the present forward.
[[nodiscard]] StageSize size_of_stage(const StageOutline& outline, const StepTracker& now,
                                      const Filter& filter);

}  // namespace headscope
