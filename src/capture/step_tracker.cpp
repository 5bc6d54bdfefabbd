#include "capture/step_tracker.h"

#include <algorithm>
#include <set>

#include "core/fail.h"

namespace headscope {

bool StepTracker::advance(const Forward& forward) {
  if (forward.passes.empty()) fail("a forward needs at least one pass");
  if (forward.step && *forward.step < 0)
    fail("steps count from 0, so there is no step {}", *forward.step);
  for (const auto& layout : {forward.layouts.video, forward.layouts.audio}) {
    if (layout) layout->validate();
  }

  const bool new_stage = starts_stage(forward);
  if (new_stage) {
    ++stage_;
    step_ = 0;
    has_fallen_ = false;
    evaluations_.clear();
  } else if (!forward.timestep || forward.timestep != forward_.timestep) {
    ++step_;
    has_fallen_ = has_fallen_ || (forward.timestep && forward.timestep < forward_.timestep);
  }
  step_ = forward.step.value_or(step_);
  for (const Pass pass : std::set(forward.passes.begin(), forward.passes.end())) {
    ++evaluations_[{step_, pass}];
  }
  forward_ = forward;
  return new_stage;
}

Site StepTracker::site(Pass pass, Stream stream, int block) const {
  return {stage_, step_, evaluations_.at({step_, pass}) - 1, pass, stream, block};
}

bool StepTracker::starts_stage(const Forward& next) const {
  const bool new_grid = stage_ < 0 || next.layouts != forward_.layouts;
  if (next.stage) {
    if (*next.stage == stage_ + 1) return true;
    if (*next.stage == stage_ && !new_grid) return false;
    fail("stage={} cannot come here; stages count up from 0, each has one grid, and the next is {}",
         *next.stage, stage_ + 1);
  }
  if (new_grid || next.sampler_call != forward_.sampler_call) return true;
  if (next.sampler_call) return false;
  return restarts(next) || (!next.step && next.input_shape != forward_.input_shape);
}

/// With no sampler to ask, a second generation shows as a return to where the first one began.
bool StepTracker::restarts(const Forward& next) const {
  if (next.step) {
    const auto was_seen = [&](Pass pass) { return evaluations_.contains({*next.step, pass}); };
    return *next.step < step_ && std::any_of(next.passes.begin(), next.passes.end(), was_seen);
  }
  return has_fallen_ && forward_.timestep && next.timestep > forward_.timestep;
}

}  // namespace headscope
