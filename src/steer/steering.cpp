#include "headscope/steering.h"

#include <algorithm>
#include <set>

#include "core/convert.h"
#include "core/fail.h"
#include "core/numbers.h"
#include "forward/seen_calls.h"
#include "forward/skipped_blocks.h"
#include "steer/references.h"
#include "steer/resample.h"
#include "steer/rule.h"
#include "store/arrays.h"

namespace headscope {
namespace {

/// Runs `work`, and says in any error which edit it concerns.
void on_behalf_of(const Edit& edit, const std::function<void()>& work) {
  try {
    work();
  } catch (const UsageError& error) {
    fail("{}: {}", edit.describe(), error.what());
  }
}

/// Copies the heads of one batch row into a kept array, from token `first` on.
void keep_heads(const TensorView& heads, int64_t row, int64_t first, const Tensor& kept) {
  for (int head = 0; head < heads.shape[2]; ++head) {
    store_floats(load_head(heads, row, head).values<const float>(), kept.dtype(),
                 kept.bytes({head, first}).data());
  }
}

Tensor gather_heads(const TensorView& tensor, const std::vector<int>& heads) {
  Tensor gathered(DType::kFloat32,
                  {tensor.shape[0], tensor.shape[1], std::ssize(heads), tensor.shape[3]});
  for (int64_t row = 0; row < tensor.shape[0]; ++row) {
    for (int64_t token = 0; token < tensor.shape[1]; ++token) {
      for (int64_t i = 0; i < std::ssize(heads); ++i) {
        load_floats(tensor.address({row, token, heads[i]}), tensor.dtype, tensor.strides[3],
                    gathered.values<float>({row, token, i}));
      }
    }
  }
  return gathered;
}

void check_slice(const CallShape& call, const QuerySlice& slice) {
  if (slice.first < 0 || slice.count < 1 || slice.first + slice.count > call.queries) {
    fail("{} queries from {} on are not among the call's {}", slice.count, slice.first,
         call.queries);
  }
}

/// Whether each token has the same place and moment in both.
bool has_same_tokens(const Forward& one, const Forward& other) {
  return one.layouts == other.layouts && one.window == other.window && one.fps == other.fps &&
         one.audio_timing == other.audio_timing;
}

void add_new(const std::vector<std::string>& warnings, std::vector<std::string>& given) {
  for (const std::string& warning : warnings) {
    if (!contains(given, warning)) given.push_back(warning);
  }
}

}  // namespace

struct Steering::State {
  [[nodiscard]] std::vector<const Reference*> present_references() const {
    std::vector<const Reference*> present;
    for (const Reference& reference : references) {
      const bool in_stage = reference.stages.contains(tracker.edited_stage());
      if (in_stage && has_references(tracker.forward().layouts)) present.push_back(&reference);
    }
    return present;
  }

  /// Of a step's evaluations a freeze holds the first, in each context window.
  [[nodiscard]] bool holds_at(const Site& site) const {
    const std::optional<ContextWindow>& window = tracker.forward().window;
    if (!window) return site.evaluation == 0;
    const Moment now{site.stage, site.step, site.evaluation, site.pass};
    for (Moment earlier = now; earlier.evaluation-- > 0;) {
      const auto trace = pivots->traces.find(earlier);
      if (trace != pivots->traces.end() && trace->second.window == window) return false;
    }
    pivots->traces[now] = {.window = window, .stage_in_call = tracker.stage_in_call()};
    return true;
  }

  /// Where an edit would have applied had the attention run, or nothing.
  [[nodiscard]] std::string describe_missed(const SkippedBlocks::SiteFilter& names_site,
                                            const SkippedBlocks::StepFilter& names_step) const {
    std::vector<std::string> places = skipped.describe_blocks(names_site);
    for (const std::string& steps : skipped.describe_steps(names_step)) {
      places.push_back("any block at " + steps);
    }
    if (places.empty()) return "";
    return fmt::format("no attention call was seen in {}, {}", fmt::join(places, " or "),
                       kAsUnderCache);
  }

  [[nodiscard]] std::string describe_missed(const Rule& rule) const {
    return describe_missed([&](const Site& site) { return rule.names_site(site); },
                           [&](int stage, int step) { return rule.names_step(stage, step); });
  }

  [[nodiscard]] std::string describe_missed(const Reference& reference) const {
    const IndexList& stages = reference.stages;
    const auto names_site = [&](const Site& site) {
      return is_video_self_attention(site.stream) && stages.contains(site.stage);
    };
    return describe_missed(names_site, [&](int stage, int) { return stages.contains(stage); });
  }

  void warn_of_missed(const Edit& edit, const std::string& missed) {
    if (missed.empty()) return;
    const std::string warning = fmt::format("{} missed some steps: {}", edit.describe(), missed);
    if (!contains(warnings, warning)) warnings.push_back(warning);
  }

  void require_forward() const {
    if (tracker.stage() < 0) fail("an attention cannot be steered before a forward has begun");
  }

  std::shared_ptr<Run> pivots = std::make_shared<Run>();
  std::vector<Rule> rules;
  std::vector<Reference> references;
  std::set<const Reference*> applied_references;
  std::optional<std::vector<BiasTerm>> reference_terms;  ///< Of the present layout.
  StepTracker tracker;
  SkippedBlocks skipped{tracker};
  SeenCalls calls;
  std::vector<int> steps_seen;
  std::set<std::string_view> passes_seen;
  std::vector<std::string> warnings;
};

Steering::Steering(const std::vector<Edit>& edits, const std::vector<Stream>& streams,
                   const BlockLists& block_lists)
    : state_(std::make_unique<State>()) {
  std::set<double> scales;
  for (const Edit& edit : edits) {
    on_behalf_of(edit, [&] {
      if (edit.kind == EditKind::kReference) {
        state_->references.emplace_back(edit);
      } else {
        state_->rules.emplace_back(edit, streams, block_lists, state_->pivots);
      }
    });
    if (edit.kind == EditKind::kStg && edit.scale) scales.insert(*edit.scale);
  }
  if (scales.size() > 1) {
    fail("STG edits share one perturbed pass, so they take one scale, not {}",
         fmt::join(scales, " and "));
  }
}

Steering::~Steering() = default;

const std::vector<std::string>& Steering::warnings() const {
  return state_->warnings;
}

void Steering::check_targets(const StageOutline& model) const {
  for (const Rule& rule : state_->rules) {
    on_behalf_of(rule.edit(), [&] { rule.check_targets(model); });
  }
}

bool Steering::begin_forward(const Forward& forward) {
  State& state = *state_;
  const bool is_as_before = has_same_tokens(state.tracker.forward(), forward);
  const bool new_stage = state.tracker.advance(forward);
  if (new_stage || !is_as_before) state.reference_terms.reset();
  if (new_stage) state.pivots->stages.push_back(forward.layouts);
  if (contains(forward.passes, Pass::kCond)) {
    state.pivots->stages.at(state.tracker.stage()) = forward.layouts;
  }
  if (new_stage && !state.tracker.is_tiled()) {
    state.pivots->records.clear();
    state.pivots->traces.clear();
  }
  state.calls = {};
  state.skipped.begin_forward();
  if (!contains(state.steps_seen, state.tracker.step())) {
    state.steps_seen.push_back(state.tracker.step());
  }
  for (const Pass pass : forward.passes) {
    state.passes_seen.insert(name_of(pass));
  }
  return new_stage;
}

void Steering::expect(const StageOutline& outline) {
  state_->require_forward();
  state_->skipped.expect_steps(outline.steps);
  for (Rule& rule : state_->rules) {
    on_behalf_of(rule.edit(), [&] { rule.check_stage(outline, state_->tracker); });
  }
}

bool Steering::replaces_stg() const {
  return std::ranges::any_of(state_->rules, [&](const Rule& rule) {
    return rule.edit().kind == EditKind::kStg && rule.is_active(state_->tracker, Stream::kSelf);
  });
}

double Steering::added_stg() const {
  const StepTracker& now = state_->tracker;
  for (const Rule& rule : state_->rules) {
    const bool adds_pass = rule.edit().kind == EditKind::kStg && rule.edit().scale;
    if (adds_pass && rule.names_step(now.edited_stage(), now.step())) return *rule.edit().scale;
  }
  return 0;
}

bool Steering::weights_references_in(const CallShape& call) const {
  if (!weights_references()) return false;
  const Stage& layouts = state_->tracker.forward().layouts;
  if (!layouts.segments.contains(Stream::kSelf)) return is_video_self_attention(call.stream);
  return call.stream == Stream::kSelf &&
         state_->tracker.layouts_of(call, 0)->video == layouts.video;
}

bool Steering::weights_references() const {
  return !state_->present_references().empty();
}

Tensor Steering::reference_bias(DType dtype) {
  const std::vector<const Reference*> present = state_->present_references();
  if (present.empty()) fail("no reference is weighted in this forward");
  state_->applied_references.insert(present.begin(), present.end());
  const Forward& forward = state_->tracker.forward();
  std::vector<std::string> notes;
  Tensor bias = bias_of_references(present, forward, dtype, notes);
  add_new(notes, state_->warnings);
  return bias;
}

std::vector<BiasTerm> Steering::reference_terms(const CallShape& call, const QuerySlice& slice) {
  State& state = *state_;
  if (!weights_references_in(call)) return {};
  check_slice(call, slice);
  const std::vector<const Reference*> present = state.present_references();
  state.applied_references.insert(present.begin(), present.end());
  if (!state.reference_terms) {
    std::vector<std::string> notes;
    state.reference_terms = terms_of_references(present, call, state.tracker, notes);
    add_new(notes, state.warnings);
  }
  std::vector<BiasTerm> terms;
  for (const BiasTerm& term : *state.reference_terms) {
    const Tensor queries = slice_of(term.queries, slice.first, slice.count);
    for (int64_t row = 0; row < call.batch; ++row) {
      terms.push_back({row, all_indices(call.heads), queries, term.keys});
    }
  }
  return terms;
}

bool Steering::edits(Stream stream, int block) const {
  if (is_video_self_attention(stream) && weights_references()) return true;
  return std::ranges::any_of(state_->rules, [&](const Rule& rule) {
    return rule.names_block(stream, block) &&
           (rule.is_active(state_->tracker, stream) || rule.is_at_pivot(state_->tracker));
  });
}

std::vector<int> Steering::heads_to_hold(const CallShape& call) const {
  std::vector<int> heads;
  for (const Rule& rule : state_->rules) {
    if (!rule.is_at_pivot(state_->tracker)) continue;
    std::ranges::copy(rule.heads_in(call), std::back_inserter(heads));
  }
  sort_unique(heads);
  return call.places_of(heads);
}

void Steering::hold(const CallShape& call, const QuerySlice& slice, const AttentionInput& heads) {
  const std::vector<int> numbers = call.numbers_of(heads_to_hold(call));
  const Shape expected = {call.batch, slice.count, std::ssize(numbers), call.head_size};
  if (heads.q.shape != expected || heads.k.shape[2] != expected[2] || heads.keys() != call.keys ||
      slice.first < 0 || slice.first + slice.count > call.queries) {
    fail("the heads to hold do not match their call");
  }
  for (int64_t row = 0; row < call.batch; ++row) {
    const auto [pass, number] = state_->tracker.row_of(row, call);
    const Site site = state_->tracker.site(pass, call.stream, call.block);
    if (!state_->holds_at(site)) continue;
    Record& record = state_->pivots->records[{site, number}];
    if (record.arrays.empty()) {
      record = {.site = site, .queries = call.queries, .keys = call.keys, .qk_heads = numbers};
      record.layouts = state_->tracker.record_layouts(call, row);
      for (const auto& [name, tokens] :
           {std::pair(arrays::kQ, call.queries), std::pair(arrays::kK, call.keys)}) {
        record.arrays[name] = std::make_shared<StoredTensor>(
            Tensor::zeros(call.dtype, {std::ssize(numbers), tokens, call.head_size}));
      }
    }
    keep_heads(heads.q, row, slice.first, record.find(arrays::kQ)->load());
    keep_heads(heads.k, row, 0, record.find(arrays::kK)->load());
  }
}

SteerPlan Steering::plan(const CallShape& call, const QuerySlice& slice) {
  State& state = *state_;
  state.require_forward();
  check_slice(call, slice);
  state.calls.note_call(call.stream, call.block);
  SteerPlan plan;
  for (Rule& rule : state.rules) {
    on_behalf_of(rule.edit(), [&] { rule.add_actions(call, slice, state.tracker, plan); });
    add_new(rule.take_warnings(), state.warnings);
  }
  plan.sort();
  return plan;
}

Tensor Steering::attend(Stream stream, int block, const AttentionInput& input,
                        const Execution& execution) {
  input.validate();
  const CallShape call{stream,
                       block,
                       input.batch(),
                       input.heads(),
                       input.query_offset ? input.keys() : input.queries(),
                       input.keys(),
                       input.head_size(),
                       input.value_size(),
                       input.q.dtype};
  const QuerySlice slice{input.query_offset.value_or(0), input.queries()};
  if (std::vector<int> heads = heads_to_hold(call); !heads.empty()) {
    const Tensor q = gather_heads(input.q, heads);
    std::ranges::transform(heads, heads.begin(), [&](int head) { return input.key_head(head); });
    const Tensor k = gather_heads(input.k, heads);
    hold(call, slice, {q.view(), k.view()});
  }
  const SteerPlan actions = plan(call, slice);
  if (std::ranges::count(actions.actions, ActionKind::kDropModule, &Action::kind) > 0) {
    fail("a skip of {} acts on its module's result; call plan and apply, and drop that yourself",
         name_of(stream));
  }
  return apply(actions, input, execution);
}

void Steering::add_hidden(Stream stream, int block, const std::string& cause) {
  state_->calls.note_hidden(stream, block, cause);
}

void Steering::end_forward(const std::vector<std::pair<Stream, int>>& expected) {
  if (state_->tracker.stage() < 0) return;
  const SkippedBlocks::Sites skipped = state_->skipped.end_forward(state_->calls, expected);
  SkippedBlocks::Sites not_skipped = expected;
  std::erase_if(not_skipped, [&](const auto& site) { return contains(skipped, site); });
  const auto require_seen = [&](const Edit& edit, const auto& is_edited) {
    SkippedBlocks::Sites edited = not_skipped;
    std::erase_if(edited, [&](const auto& site) { return !is_edited(site.first, site.second); });
    const std::vector<SeenCalls::Missed> missed = state_->calls.missed_among(edited);
    if (missed.empty()) return;
    fail(
        "{}: no attention call was seen in {} block {}, so it was not edited; {} skips or hides it",
        edit.describe(), name_of(missed[0].stream), missed[0].blocks, missed[0].cause);
  };
  for (const Rule& rule : state_->rules) {
    require_seen(rule.edit(), [&](Stream stream, int block) {
      return rule.is_active(state_->tracker, stream) && rule.names_block(stream, block);
    });
  }
  for (const Reference* reference : state_->present_references()) {
    require_seen(reference->edit,
                 [](Stream stream, int) { return is_video_self_attention(stream); });
  }
}

void Steering::finish() const {
  State& state = *state_;
  for (const Rule& rule : state.rules) {
    if (rule.was_applied()) state.warn_of_missed(rule.edit(), state.describe_missed(rule));
  }
  for (const Reference* reference : state.applied_references) {
    state.warn_of_missed(reference->edit, state.describe_missed(*reference));
  }
  for (const Rule& rule : state.rules) {
    if (rule.was_applied()) continue;
    if (const std::string missed = state.describe_missed(rule); !missed.empty()) {
      fail("{} never applied: {}; turn the cache off, or edit other steps", rule.edit().describe(),
           missed);
    }
    if (state.steps_seen.empty()) {
      fail(
          "{} never applied, because the model itself was not called; call model(x), not one of "
          "its methods or parts",
          rule.edit().describe());
    }
    if (rule.edit().kind == EditKind::kRoute) {
      fail(
          "{} never applied: in its stream, stages, steps and passes, no attention had a segment "
          "of that name, or the prompt, as keys; for an unknown model, give steer segments=",
          rule.edit().describe());
    }
    fail(
        "{} never applied: the model ran stage {}, step {} and pass {}; check the edit's stream, "
        "stages, steps, passes and rows, and for STG that the pipeline's scale is not 0, or give "
        "the edit a scale= if the pipeline has none",
        rule.edit().describe(), format_indices(all_indices(std::ssize(state.pivots->stages))),
        format_indices(state.steps_seen), fmt::join(state.passes_seen, ", "));
  }
  for (const Reference& reference : state.references) {
    if (state.applied_references.contains(&reference)) continue;
    fail(
        "{} never applied: none of its stages had tokens appended to the video, or a segment "
        "named reference",
        reference.edit.describe());
  }
}

}  // namespace headscope
