#include "headscope/steering.h"

#include <algorithm>
#include <set>

#include "core/convert.h"
#include "core/fail.h"
#include "core/numbers.h"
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

}  // namespace

void SteerPlan::append(const SteerPlan& other) {
  actions.insert(actions.end(), other.actions.begin(), other.actions.end());
  std::ranges::stable_sort(actions, {}, &Action::kind);
}

bool SteerPlan::skips_attention(int64_t batch, int heads) const {
  std::set<std::pair<int64_t, int>> replaced;
  for (const Action& action : actions) {
    if (!action.removes_attention()) continue;
    for (const int head : action.heads) {
      replaced.emplace(action.row, head);
    }
  }
  return std::ssize(replaced) == batch * heads;
}

struct Steering::State {
  [[nodiscard]] std::vector<const Edit*> present_references() const {
    std::vector<const Edit*> present;
    const std::optional<TokenLayout>& video = tracker.forward().layouts.video;
    for (const Edit& edit : references) {
      const bool in_stage = IndexList(edit.stages, "stage").contains(tracker.stage());
      if (in_stage && video && video->extra_after > 0) present.push_back(&edit);
    }
    return present;
  }

  void require_forward() const {
    if (tracker.stage() < 0) fail("an attention cannot be steered before a forward has begun");
  }

  std::shared_ptr<Run> pivots = std::make_shared<Run>();
  std::vector<Rule> rules;
  std::vector<Edit> references;
  std::set<const Edit*> applied_references;
  StepTracker tracker;
  std::set<std::pair<Stream, int>> seen_in_forward;
  std::vector<int> steps_seen;
  std::set<std::string_view> passes_seen;
  std::vector<std::string> warnings;
};

Steering::Steering(const std::vector<Edit>& edits, const std::vector<Stream>& streams)
    : state_(std::make_unique<State>()) {
  for (const Edit& edit : edits) {
    on_behalf_of(edit, [&] {
      edit.validate();
      if (edit.kind == EditKind::kReference) {
        state_->references.push_back(edit);
      } else {
        state_->rules.emplace_back(edit, streams, state_->pivots);
      }
    });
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
  const bool new_stage = state.tracker.advance(forward);
  if (new_stage) state.pivots->stages.push_back(forward.layouts);
  if (new_stage && !state.tracker.is_tiled()) state.pivots->records.clear();
  state.seen_in_forward.clear();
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
  for (Rule& rule : state_->rules) {
    on_behalf_of(rule.edit(), [&] { rule.check_stage(outline, state_->tracker); });
  }
}

bool Steering::replaces_stg() const {
  return std::ranges::any_of(state_->rules, [&](const Rule& rule) {
    return rule.edit().kind == EditKind::kStg && rule.is_active(state_->tracker);
  });
}

bool Steering::weights_references() const {
  return !state_->present_references().empty();
}

Tensor Steering::reference_bias(DType dtype) {
  const std::vector<const Edit*> present = state_->present_references();
  if (present.empty()) fail("no reference is weighted in this forward");
  state_->applied_references.insert(present.begin(), present.end());
  return place_references(present, state_->tracker.forward().layouts.video.value()).bias(dtype);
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
  std::vector<int> numbers = heads_to_hold(call);
  const Shape expected = {call.batch, slice.count, std::ssize(numbers), call.head_size};
  if (heads.q.shape != expected || heads.k.shape[2] != expected[2] || heads.keys() != call.keys ||
      slice.first < 0 || slice.first + slice.count > call.queries) {
    fail("the heads to hold do not match their call");
  }
  for (int& number : numbers) {
    number += call.first_head;
  }
  for (int64_t row = 0; row < call.batch; ++row) {
    const auto [pass, number] = state_->tracker.row_of(row, call.batch);
    const Site site = state_->tracker.site(pass, call.stream, call.block);
    if (site.evaluation > 0) continue;
    Record& record = state_->pivots->records[{site, number}];
    if (record.arrays.empty()) {
      record = {.site = site, .queries = call.queries, .keys = call.keys, .qk_heads = numbers};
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
  if (slice.first < 0 || slice.count < 1 || slice.first + slice.count > call.queries) {
    fail("{} queries from {} on are not among the call's {}", slice.count, slice.first,
         call.queries);
  }
  state.seen_in_forward.emplace(call.stream, call.block);
  SteerPlan plan;
  for (Rule& rule : state.rules) {
    on_behalf_of(rule.edit(), [&] { rule.add_actions(call, slice, state.tracker, plan); });
    for (const std::string& warning : rule.take_warnings()) {
      if (!contains(state.warnings, warning)) state.warnings.push_back(warning);
    }
  }
  std::ranges::stable_sort(plan.actions, {}, &Action::kind);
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
  if (!actions.actions.empty() && actions.actions.back().kind == ActionKind::kDropModule) {
    fail("a skip of {} acts on its module's result; call plan and apply, and drop that yourself",
         name_of(stream));
  }
  return apply(actions, input, execution);
}

void Steering::end_forward(const std::vector<std::pair<Stream, int>>& expected) {
  for (const auto& [stream, block] : expected) {
    if (state_->seen_in_forward.contains({stream, block})) continue;
    for (const Rule& rule : state_->rules) {
      if (!rule.is_active(state_->tracker) || !rule.names_block(stream, block)) continue;
      fail(
          "{}: no attention call was seen in {} block {}, so it was not edited; another backend, "
          "a cache or a replaced forward bypasses it",
          rule.edit().describe(), name_of(stream), block);
    }
  }
}

void Steering::finish() const {
  const State& state = *state_;
  for (const Rule& rule : state.rules) {
    if (rule.was_applied()) continue;
    if (state.steps_seen.empty()) {
      fail(
          "{} never applied, because the model itself was not called; call model(x), not one of "
          "its methods or parts",
          rule.edit().describe());
    }
    fail(
        "{} never applied: the model ran stage {}, step {} and pass {}; check the edit's stream, "
        "stages, steps, passes and rows, and for STG that the pipeline's scale is not 0",
        rule.edit().describe(), format_indices(all_indices(std::ssize(state.pivots->stages))),
        format_indices(state.steps_seen), fmt::join(state.passes_seen, ", "));
  }
  for (const Edit& edit : state.references) {
    if (state.applied_references.contains(&edit)) continue;
    fail("{} never applied: none of its stages had tokens appended to the video", edit.describe());
  }
}

}  // namespace headscope
