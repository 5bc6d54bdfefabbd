#include "capture/step_tracker.h"

#include <algorithm>
#include <set>

#include "core/fail.h"
#include "core/numbers.h"

namespace headscope {

bool StepTracker::advance(const Forward& forward) {
  if (forward.passes.empty()) fail("a forward needs at least one pass");
  if (!forward.rows.empty() &&
      (forward.rows.size() != forward.passes.size() || std::ranges::min(forward.rows) < 0)) {
    fail("a forward's rows must number each of its {} parts", forward.passes.size());
  }
  if (forward.step && *forward.step < 0) {
    fail("steps count from 0, so there is no step {}", *forward.step);
  }
  for (const auto& layout : {forward.layouts.video, forward.layouts.audio}) {
    if (layout) layout->validate();
  }

  if (starts_sampling(forward)) {
    first_stage_ += static_cast<int>(grids_.size());
    grids_.clear();
    direction_ = 0;
    evaluations_.clear();
    step_ = 0;
  } else if (!forward.timestep || forward.timestep != forward_.timestep) {
    ++step_;
    if (direction_ == 0) direction_ = direction_to(forward);
  }
  step_ = forward.step.value_or(step_);

  const bool new_stage = !contains(grids_, forward.layouts);
  if (new_stage) grids_.push_back(forward.layouts);
  stage_ = first_stage_ + static_cast<int>(*index_of(grids_, forward.layouts));
  for (const Pass pass : std::set(forward.passes.begin(), forward.passes.end())) {
    int& count = evaluations_[{stage_, step_, pass}];
    const bool continues =
        !forward.rows.empty() && forward.rows[*index_of(forward.passes, pass)] > 0;
    if (!continues || count == 0) ++count;
  }
  forward_ = forward;
  return new_stage;
}

StepTracker::Row StepTracker::row_of(int64_t row, int64_t batch) const {
  const std::vector<Pass>& parts = forward_.passes;
  if (batch % std::ssize(parts) != 0) {
    fail("a batch of {} rows does not split into {} equal passes; check the passes that label it",
         batch, parts.size());
  }
  const int64_t size = batch / std::ssize(parts);
  const int64_t part = row / size;
  const int64_t earlier = forward_.rows.empty()
                              ? std::count(parts.begin(), parts.begin() + part, parts[part])
                              : forward_.rows[part];
  return {parts[part], static_cast<int>(earlier * size + row % size)};
}

Site StepTracker::site(Pass pass, Stream stream, int block) const {
  return {stage_, step_, evaluations_.at({stage_, step_, pass}) - 1, pass, stream, block};
}

bool StepTracker::starts_sampling(const Forward& next) const {
  const bool new_grid = stage_ < 0 || next.layouts != forward_.layouts;
  if (next.stage) {
    const int64_t next_stage = first_stage_ + std::ssize(grids_);
    if (*next.stage == next_stage) return true;
    if (*next.stage == stage_ && !new_grid) return false;
    fail("stage={} cannot come here; stages count up from 0, each has one grid, and the next is {}",
         *next.stage, next_stage);
  }
  if (next.sampler_call || forward_.sampler_call) return next.sampler_call != forward_.sampler_call;
  return new_grid || restarts(next) || (!next.step && next.input_shape != forward_.input_shape);
}

/// With no sampler to ask, a second generation shows as a turn back to where the first one began.
bool StepTracker::restarts(const Forward& next) const {
  if (!next.step) return direction_ * direction_to(next) < 0;
  const auto was_seen = [&](Pass pass) {
    return evaluations_.contains({stage_, *next.step, pass});
  };
  return *next.step < step_ && std::any_of(next.passes.begin(), next.passes.end(), was_seen);
}

int StepTracker::direction_to(const Forward& next) const {
  if (!next.timestep || !forward_.timestep || next.timestep == forward_.timestep) return 0;
  return next.timestep > forward_.timestep ? 1 : -1;
}

}  // namespace headscope
