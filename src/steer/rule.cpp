#include "steer/rule.h"

#include <algorithm>

#include "core/fail.h"
#include "core/numbers.h"
#include "core/text.h"
#include "steer/borrow.h"

namespace headscope {
namespace {

bool is_skip(const Edit& edit) {
  return edit.kind == EditKind::kSkip || edit.kind == EditKind::kStg;
}

/// A freeze of the present run starts after the step that it holds.
IndexList steps_of(const Edit& edit) {
  const bool holds_own = edit.kind == EditKind::kFreeze && !edit.source;
  if (holds_own && edit.steps == "all") {
    return {fmt::format("{}-", edit.source_step.value_or(0) + int64_t{1}), "step"};
  }
  return {edit.steps, "step"};
}

}  // namespace

Rule::Rule(Edit edit, const std::vector<Stream>& streams, const std::shared_ptr<const Run>& pivots)
    : edit_(std::move(edit)),
      targets_(edit_.targets),
      streams_(parse_streams(edit_.stream, streams)),
      steps_(steps_of(edit_)),
      stages_(edit_.stages, "stage"),
      rows_(edit_.rows, "row"),
      passes_(
          parse_passes(edit_.kind == EditKind::kStg ? "perturbed" : edit_.passes.value_or("all"))) {
  if (takes_source(edit_.kind)) source_.emplace(edit_, edit_.source ? edit_.source : pivots);
  for (const Stream stream : streams_) {
    if (is_skip(edit_) && !is_self_attention(stream) && !is_cross_modal(stream)) {
      fail("{} has no skip, since its values are not the queries' own; use Scale(vo=0)",
           name_of(stream));
    }
    if (edit_.zone && has_audio_queries(stream)) {
      fail("a zone picks queries of the video, and those of {} are audio", name_of(stream));
    }
  }
}

bool Rule::is_active(const StepTracker& now) const {
  const auto is_named = [&](Pass pass) { return contains(passes_, pass); };
  return stages_.contains(now.stage()) && steps_.contains(now.step()) &&
         std::ranges::any_of(now.forward().passes, is_named);
}

bool Rule::is_at_pivot(const StepTracker& now) const {
  return source_ && !edit_.source && stages_.contains(now.stage()) &&
         edit_.source_step == now.step();
}

bool Rule::names_block(Stream stream, int block) const {
  const auto names_it = [&](const Targets::Entry& entry) { return entry.blocks.contains(block); };
  return contains(streams_, stream) && std::ranges::any_of(targets_.entries(), names_it);
}

std::vector<std::vector<int>> Rule::group_for(Pass pass, const CallShape& call,
                                              const std::vector<int>& heads) const {
  if (!contains(passes_, pass)) return {};
  std::vector<std::vector<int>> groups(2);
  for (const int head : heads) {
    const bool has_pass = !source_ || source_->holds(call.stream, call.block, head, pass);
    if (has_pass || edit_.passes) groups[has_pass ? 0 : 1].push_back(head);
  }
  std::erase(groups, std::vector<int>());
  return groups;
}

std::vector<int> Rule::heads_in(const CallShape& call) const {
  if (!names_block(call.stream, call.block)) return {};
  std::vector<int> heads = all_indices(call.all_heads());
  std::erase_if(heads, [&](int head) {
    return !targets_.contains(call.block, head) ||
           (source_ && !source_->holds(call.stream, call.block, head));
  });
  return heads;
}

/// In a source, `all` means all that it holds, but what is named by number must be there.
void Rule::check_entry(const Targets::Entry& entry, const std::vector<CallShape>& calls) const {
  const Stream stream = calls.front().stream;
  const std::string wanted =
      excerpt(entry.text) +
      (edit_.source_step ? fmt::format(" at step {}", *edit_.source_step) : "");
  bool matches = false;
  for (const CallShape& call : calls) {
    if (!entry.blocks.contains(call.block)) continue;
    std::vector<int> lacking = entry.heads.resolve(call.all_heads());
    const auto is_held = [&](int head) {
      return !source_ || source_->holds(stream, call.block, head);
    };
    const bool has_some = std::erase_if(lacking, is_held) > 0;
    matches = matches || has_some;
    const bool lacks_named =
        std::ranges::any_of(lacking, [&](int head) { return entry.heads.names(head); });
    if (source_ && entry.blocks.names(call.block) && (lacks_named || !has_some)) {
      source_->fail_without(stream, wanted);
    }
  }
  if (!matches && source_) source_->fail_without(stream, wanted);
  if (!matches) fail("the model has no {} in block {}", name_of(stream), entry.blocks.text());
}

void Rule::check_targets(const StageOutline& model) const {
  for (const Stream stream : streams_) {
    std::vector<CallShape> calls = model.calls;
    std::erase_if(calls, [&](const CallShape& call) { return call.stream != stream; });
    if (calls.empty()) continue;  // Another stage may have the stream.
    for (const Targets::Entry& entry : targets_.entries()) {
      static_cast<void>(entry.blocks.resolve(model.blocks));
      check_entry(entry, calls);
    }
    for (const CallShape& call : calls) {
      const int64_t count = std::ssize(heads_in(call));
      if (is_skip(edit_) && is_cross_modal(stream) && count > 0 && count < call.all_heads()) {
        fail(
            "a skip of {} removes the whole module, so it takes all heads of block {}; for some, "
            "use Scale(vo=0)",
            name_of(stream), call.block);
      }
    }
  }
}

void Rule::check_stage(const StageOutline& outline, const StepTracker& now) {
  check_targets(outline);
  if (!stages_.contains(now.stage())) return;
  for (const CallShape& call : outline.calls) {
    const std::vector<int> heads = heads_in(call);
    if (heads.empty()) continue;
    if (edit_.zone) static_cast<void>(zone_gate(call, now));
    if (!source_ || !edit_.source) continue;
    const std::optional<Guider>& guider =
        now.forward().guiders.at(has_audio_queries(call.stream) ? 1 : 0);
    for (const int step : steps_.below(outline.steps.value_or(0))) {
      if (guider && guider->skips(step)) continue;
      const Site site{now.stage(), step, 0, Pass::kCond, call.stream, call.block};
      static_cast<void>(
          Borrowing(*source_, source_->find(site, 0, heads), call, now.forward().layouts));
    }
  }
}

const Tensor& Rule::zone_gate(const CallShape& call, const StepTracker& now) {
  const auto layout = query_layout(now.forward().layouts, call.stream, call.queries);
  if (!layout) {
    fail("a zone needs the {} queries of block {} to lie on a grid; give steer grid= and extra=",
         call.queries, call.block);
  }
  if (!zone_of_stage_.contains(now.stage())) {
    const Zone zone = make_zone(edit_.zone.value(), *layout);
    const Tensor gate = Tensor::full({layout->tokens()}, 0);
    for (const int token : zone.tokens) {
      gate.values<float>()[token] = 1;
    }
    zone_of_stage_[now.stage()] = gate;
  }
  return zone_of_stage_.at(now.stage());
}

void Rule::add_actions(const CallShape& call, const QuerySlice& slice, const StepTracker& now,
                       SteerPlan& plan) {
  const std::vector<int> heads = is_active(now) ? heads_in(call) : std::vector<int>();
  if (heads.empty()) return;
  if (edit_.batch.value_or(call.batch) != call.batch) {
    fail("it is for a batch of {} rows, and this forward has {}", *edit_.batch, call.batch);
  }
  for (int64_t row = 0; row < call.batch; ++row) {
    if (!rows_.contains(row)) continue;
    for (const std::vector<int>& group : group_for(now.row_of(row, call.batch).pass, call, heads)) {
      was_applied_ = true;
      const Action action{.row = row, .heads = call.places_of(group)};
      if (!action.heads.empty()) add_to_row(action, call, slice, now, plan);
    }
  }
}

void Rule::add_to_row(Action action, const CallShape& call, const QuerySlice& slice,
                      const StepTracker& now, SteerPlan& plan) {
  if (edit_.zone) {
    action.gate = Tensor(DType::kFloat32, {slice.count});
    std::copy_n(zone_gate(call, now).values<const float>().begin() + slice.first, slice.count,
                action.gate->values<float>().begin());
  }
  const auto add = [&](ActionKind kind, double amount, double neutral) {
    action.kind = kind;
    action.amount = amount;
    if (amount != neutral) plan.actions.push_back(action);
  };
  if (source_) {
    add_borrowed(action, call, slice, now, plan);
  } else if (is_skip(edit_)) {
    add(is_cross_modal(call.stream) ? ActionKind::kDropModule : ActionKind::kSkip, 1 - edit_.keep,
        0);
  } else {
    add(ActionKind::kScaleQueries, edit_.qk, 1);
    add(ActionKind::kScaleOutput, edit_.vo, 1);
  }
}

void Rule::add_borrowed(Action action, const CallShape& call, const QuerySlice& slice,
                        const StepTracker& now, SteerPlan& plan) {
  if (edit_.blend == 0) return;
  const Source& source = source_.value();
  const auto [pass, number] = now.row_of(action.row, call.batch);
  std::vector<int> heads = action.heads;
  for (int& head : heads) {
    head += call.first_head;
  }
  const Record& record = source.find(now.site(pass, call.stream, call.block), number, heads);
  const Borrowing borrowing(source, record, call, now.forward().layouts);
  if (const auto warning = borrowing.warning()) warnings_.push_back(*warning);
  action.amount = edit_.blend;
  if (!source.use().map) {
    action.kind = ActionKind::kTransfer;
    borrowing.fill_transfer(action, slice, edit_.similarity);
    plan.actions.push_back(std::move(action));
    return;
  }

  // Heads with q and k go together. Each imported map is large, so it goes alone.
  action.kind = ActionKind::kFreeze;
  std::vector<std::vector<int>> groups(1);
  for (const int place : action.heads) {
    const bool has_qk = contains(record.qk_heads, call.first_head + place);
    (has_qk ? groups.front() : groups.emplace_back()).push_back(place);
  }
  for (const std::vector<int>& group : groups) {
    if (group.empty()) continue;
    action.heads = group;
    borrowing.fill_freeze(plan.actions.emplace_back(action), slice);
  }
}

}  // namespace headscope
