#include "forward/step_tracker.h"

#include <algorithm>
#include <set>

#include "core/fail.h"
#include "core/numbers.h"
#include "store/limits.h"
#include "store/segments.h"

namespace headscope {
namespace {

/// Segments do not tell stages apart: the prompts of two passes may differ in length.
Stage grids_of(const Stage& stage) {
  const bool is_joint = stage.video && stage.segments.contains(Stream::kSelf);
  return {is_joint ? stage.video->grid() : stage.video, stage.audio};
}

Stage with_segments(Stage stage, const CallSegments& own) {
  stage.segments[own.stream] = own.segments;
  if (!stage.video || !is_self_attention(own.stream) || has_audio_queries(own.stream)) return stage;
  if (const auto span = grid_span(own.segments.keys)) {
    stage.video->extra_before = span->first;
    stage.video->extra_after = count_tokens(own.segments.keys) - span->second;
  } else {
    stage.video.reset();
  }
  return stage;
}

/// Reference audio is prepended in some passes of a stage and not in others.
Stage without_reference_audio(Stage stage) {
  if (stage.audio) stage.audio->extra_before = 0;
  return stage;
}

void check_forward(const Forward& forward) {
  if (forward.passes.empty()) fail("a forward needs at least one pass");
  if (!forward.rows.empty() &&
      (forward.rows.size() != forward.passes.size() || std::ranges::min(forward.rows) < 0)) {
    fail("a forward's rows must number each of its {} parts", forward.passes.size());
  }
  check_labels(forward);
  for (const auto& layout : {forward.layouts.video, forward.layouts.audio}) {
    if (layout) layout->validate();
  }
  if (forward.window) forward.window->validate();
}

}  // namespace

void check_labels(const Forward& forward) {
  if (forward.step && *forward.step < 0) {
    fail("steps count from 0, so there is no step {}", *forward.step);
  }
  if (forward.step && *forward.step > limits::kHighestStep) {
    fail("step={} is over the limit of {}; give the step's number, which counts from 0",
         *forward.step, limits::kHighestStep);
  }
}

bool StepTracker::advance(const Forward& forward) {
  check_forward(forward);
  const bool starts = starts_sampling(forward);
  const bool takes_over = !starts && forward.layouts.model != forward_.layouts.model;
  if (starts || takes_over) {
    first_stage_ += static_cast<int>(grids_.size());
    grids_.clear();
    known_layouts_.clear();
  }
  if (starts) {
    direction_ = 0;
    evaluations_.clear();
    step_ = 0;
  } else if (!forward.timestep || forward.timestep != forward_.timestep) {
    ++step_;
    if (direction_ == 0) direction_ = direction_to(forward);
  }
  step_ = forward.step.value_or(step_);
  if (starts || takes_over) first_step_ = takes_over ? step_ : 0;

  const Stage grid = without_reference_audio(grids_of(forward.layouts));
  const bool new_stage = !contains(grids_, grid);
  if (new_stage) grids_.push_back(grid);
  stage_ = first_stage_ + static_cast<int>(*index_of(grids_, grid));
  if (!contains(forward.passes, Pass::kNag)) ++evaluations_[{stage_, step_, Pass::kNag}];
  for (const Pass pass : std::set(forward.passes.begin(), forward.passes.end())) {
    int& count = evaluations_[{stage_, step_, pass}];
    const bool continues =
        !forward.rows.empty() && forward.rows[*index_of(forward.passes, pass)] > 0;
    if (!continues || count == 0) ++count;
  }
  forward_ = forward;
  share_layouts();
  return new_stage;
}

void StepTracker::share_layouts() {
  const auto shared = [&](const Stage& layouts) {
    for (const std::shared_ptr<const Stage>& known : known_layouts_) {
      if (*known == layouts) return known;
    }
    return known_layouts_.emplace_back(std::make_shared<const Stage>(layouts));
  };
  layouts_.clear();
  for (const CallSegments& own : forward_.call_segments) {
    layouts_.push_back(shared(with_segments(forward_.layouts, own)));
  }
  layouts_.push_back(shared(forward_.layouts));
}

const std::shared_ptr<const Stage>& StepTracker::layouts_of(const CallShape& call,
                                                            int64_t row) const {
  const auto has_row = [&](const CallSegments& own) {
    return own.stream == call.stream && own.blocks.contains(call.block) &&
           own.rows.contains(call.first_row + row);
  };
  const std::vector<CallSegments>& all = forward_.call_segments;
  return layouts_.at(std::ranges::find_if(all, has_row) - all.begin());
}

std::shared_ptr<const Stage> StepTracker::record_layouts(const CallShape& call, int64_t row) const {
  const std::shared_ptr<const Stage>& layouts = layouts_of(call, row);
  return layouts->segments.empty() ? nullptr : layouts;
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

StepTracker::Row StepTracker::row_of(int64_t row, const CallShape& call) const {
  if (call.first_row < 0 || call.first_row + call.batch > call.all_rows()) {
    fail("{} rows from {} on are not among the forward's {}", call.batch, call.first_row,
         call.all_rows());
  }
  if (call.is_nag) return {Pass::kNag, static_cast<int>(call.first_row + row)};
  return row_of(call.first_row + row, call.all_rows());
}

bool StepTracker::may_run(const std::vector<Pass>& passes, Stream stream) const {
  const bool is_on_text = !is_self_attention(stream) && !is_cross_modal(stream);
  return std::ranges::any_of(passes, [&](Pass pass) {
    return contains(forward_.passes, pass) || (pass == Pass::kNag && is_on_text);
  });
}

Site StepTracker::site(Pass pass, Stream stream, int block) const {
  return {stage_, step_, evaluations_.at({stage_, step_, pass}) - 1, pass, stream, block};
}

bool StepTracker::starts_sampling(const Forward& next) const {
  const bool new_grid = stage_ < 0 || grids_of(next.layouts) != grids_of(forward_.layouts);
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
