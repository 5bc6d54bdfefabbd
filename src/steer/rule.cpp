#include "steer/rule.h"

#include <algorithm>

#include "core/fail.h"
#include "core/numbers.h"
#include "core/text.h"
#include "steer/borrow.h"

namespace headscope {

Rule::Rule(Edit edit, const std::vector<Stream>& streams, BlockLists block_lists,
           const std::shared_ptr<const Run>& pivots)
    : edit_(std::move(edit)),
      scope_(edit_),
      block_lists_(std::move(block_lists)),
      effect_(parse_effect(edit_, scope_)),
      streams_(
          std::visit([&](const auto& kind) { return kind.streams_of(edit_, streams); }, effect_)),
      gate_(edit_) {
  for (const Targets::Entry& entry : scope_.targets.entries()) {
    if (!entry.blocks.has_names()) numbers_.push_back(entry.blocks);
  }
  scope_.targets = scope_.targets.numbered(block_lists_);
  if (const SourceOptions* options = source_of(effect_)) source_.emplace(*options, pivots);
  for (const Stream stream : streams_) {
    std::visit([&](const auto& kind) { kind.check_stream(stream); }, effect_);
    if (has_audio_queries(stream) && !gate_.covers_audio()) {
      fail("a zone picks queries of the video, and those of {} are audio", name_of(stream));
    }
  }
}

bool Rule::is_active(const StepTracker& now, Stream stream) const {
  const auto applies = [&](const auto& kind) { return kind.applies_to(now.forward()); };
  if (!std::visit(applies, effect_) || !suits(now.forward().layouts, stream)) return false;
  return scope_.stages.contains(now.edited_stage()) && scope_.steps.contains(now.step()) &&
         now.may_run(scope_.passes, stream);
}

bool Rule::suits(const Stage& layouts, Stream stream) const {
  return std::visit([&](const auto& kind) { return kind.suits(layouts, stream); }, effect_);
}

/// A refiner of the text has no place or time.
bool Rule::spares(int block) const {
  if (kind_of_block(block_lists_, block) != BlockKind::kTextRefiner) return false;
  const auto names_it = [&](const Targets::Entry& entry) { return entry.blocks.names(block); };
  const bool is_named = std::ranges::any_of(scope_.targets.entries(), names_it);
  const auto reaches = []<typename Kind>(const Kind&) { return Kind::kReachesTextRefiners; };
  return !gate_.is_open() || (!is_named && !std::visit(reaches, effect_));
}

bool Rule::is_at_pivot(const StepTracker& now) const {
  return source_ && source_->is_pivot() && scope_.stages.contains(now.edited_stage()) &&
         source_->step_for(now) == now.step();
}

bool Rule::names_block(Stream stream, int block) const {
  if (spares(block)) return false;
  const auto names_it = [&](const Targets::Entry& entry) { return entry.blocks.contains(block); };
  return contains(streams_, stream) && std::ranges::any_of(scope_.targets.entries(), names_it);
}

bool Rule::names_step(int stage, int step) const {
  return scope_.stages.contains(stage) && scope_.steps.contains(step);
}

bool Rule::names_site(const Site& site) const {
  return names_step(site.stage, site.step) && contains(scope_.passes, site.pass) &&
         names_block(site.stream, site.block) &&
         (!source_ || source_->holds_block(site.stream, site.block));
}

std::vector<std::vector<int>> Rule::group_for(Pass pass, const CallShape& call,
                                              const std::vector<int>& heads) const {
  if (!contains(scope_.passes, pass)) return {};
  std::vector<std::vector<int>> groups(2);
  for (const int head : heads) {
    const bool has_pass = !source_ || source_->holds(call.stream, call.block, head, pass);
    if (has_pass || scope_.has_own_passes) groups[has_pass ? 0 : 1].push_back(head);
  }
  std::erase(groups, std::vector<int>());
  return groups;
}

std::vector<int> Rule::heads_in(const CallShape& call) const {
  if (!names_block(call.stream, call.block)) return {};
  std::vector<int> heads = all_indices(call.all_heads());
  std::erase_if(heads, [&](int head) {
    return !scope_.targets.contains(call.block, head) ||
           (source_ && !source_->holds(call.stream, call.block, head));
  });
  return heads;
}

/// In a source, `all` means all that it holds, but what is named by number must be there.
void Rule::check_entry(const Targets::Entry& entry, const std::vector<CallShape>& calls) const {
  const Stream stream = calls.front().stream;
  const std::optional<int> step = source_ ? source_->step() : std::nullopt;
  const std::string wanted = excerpt(entry.text) + (step ? fmt::format(" at step {}", *step) : "");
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
    for (const Targets::Entry& entry : scope_.targets.entries()) {
      static_cast<void>(entry.blocks.resolve(model.blocks));
      check_entry(entry, calls);
      const auto has_video = [&](int block) {
        return kind_of_block(block_lists_, block) != BlockKind::kTextRefiner;
      };
      if (!gate_.is_open() && std::ranges::none_of(entry.blocks.below(model.blocks), has_video)) {
        fail("a {} picks queries of the video, and block {} sees only text",
             edit_.zone ? "zone" : "time",
             describe_blocks(block_lists_, entry.blocks.below(model.blocks)));
      }
    }
    for (const CallShape& call : calls) {
      const int64_t count = std::ssize(heads_in(call));
      std::visit([&](const auto& kind) { kind.check_heads(call, count); }, effect_);
    }
  }
}

void Rule::check_stage(const StageOutline& outline, const StepTracker& now) {
  check_targets(outline);
  if (!scope_.stages.contains(now.edited_stage())) return;
  for (const CallShape& call : outline.calls) {
    const std::vector<int> heads = heads_in(call);
    if (heads.empty() || !suits(*now.layouts_of(call, 0), call.stream)) continue;
    if (!gate_.is_open()) static_cast<void>(gate_.of(call, 0, now, warnings_));
    if (!source_ || source_->is_pivot()) continue;
    const std::optional<Guider>& guider =
        now.forward().guiders.at(has_audio_queries(call.stream) ? 1 : 0);
    for (const int step : scope_.steps.below(outline.steps.value_or(0))) {
      if (step < now.first_step() || (guider && guider->skips(step))) continue;
      const Site site{now.edited_stage(), step, 0, Pass::kCond, call.stream, call.block};
      static_cast<void>(
          Borrowing(*source_, source_->find(site, 0, heads, now), call, *now.layouts_of(call, 0)));
    }
  }
}

/// Refiners come first in some models, so a number that is meant for a main block may hit one.
void Rule::warn_of_refiner(int block) {
  const auto suits_all = []<typename Kind>(const Kind&) { return Kind::kSuitsAllBlocks; };
  const auto has_it = [&](const IndexList& numbers) {
    return std::visit(suits_all, effect_) ? numbers.names(block) : numbers.contains(block);
  };
  const auto main = std::ranges::find(block_lists_, BlockKind::kMain, &BlockList::kind);
  if (kind_of_block(block_lists_, block) == BlockKind::kMain || main == block_lists_.end() ||
      std::ranges::none_of(numbers_, has_it)) {
    return;
  }
  warnings_.push_back(fmt::format(
      "{} edits block {}, which is the refiner {}; the first main block is {}, or {}.0",
      edit_.describe(), block, name_of_block(block_lists_, block), main->first, main->path));
  numbers_.clear();  // Once is enough.
}

void Rule::add_actions(const CallShape& call, const QuerySlice& slice, const StepTracker& now,
                       SteerPlan& plan) {
  const std::vector<int> heads = is_active(now, call.stream) ? heads_in(call) : std::vector<int>();
  if (heads.empty()) return;
  if (edit_.batch.value_or(call.all_rows()) != call.all_rows()) {
    fail("it is for a batch of {} rows, and this forward has {}", *edit_.batch, call.all_rows());
  }
  for (int64_t row = 0; row < call.batch; ++row) {
    if (!scope_.rows.contains(call.first_row + row)) continue;
    if (!suits(*now.layouts_of(call, row), call.stream)) continue;
    for (const std::vector<int>& group : group_for(now.row_of(row, call).pass, call, heads)) {
      was_applied_ = true;
      warn_of_refiner(call.block);
      const Action action{
          .row = row, .heads = call.places_of(group), .live_factors = edit_.live_factors};
      if (!action.heads.empty()) add_to_row(action, call, slice, now, plan);
    }
  }
}

void Rule::add_to_row(Action action, const CallShape& call, const QuerySlice& slice,
                      const StepTracker& now, SteerPlan& plan) {
  if (!gate_.is_open()) {
    action.gate = slice_of(gate_.of(call, action.row, now, warnings_), slice.first, slice.count);
  }
  kinds::ChosenHeads heads{std::move(action), call, slice, now, source_, plan, warnings_};
  std::visit([&](const auto& kind) { kind.add_actions(heads); }, effect_);
}

}  // namespace headscope
