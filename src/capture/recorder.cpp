#include "headscope/recorder.h"

#include <algorithm>
#include <set>

#include "capture/bulk_store.h"
#include "capture/filter.h"
#include "capture/footprint.h"
#include "capture/gaps.h"
#include "capture/guidance_log.h"
#include "capture/kept.h"
#include "capture/map_keeper.h"
#include "capture/rescue.h"
#include "capture/run_info.h"
#include "capture/step_tracker.h"
#include "core/fail.h"
#include "core/numbers.h"
#include "core/paths.h"
#include "headscope/steering.h"
#include "kernels/plan.h"
#include "store/arrays.h"
#include "store/platform.h"

namespace headscope {
namespace {

/// The grid that a call's positional metrics are measured on, if it is of a kind that has one.
std::optional<TokenLayout> layout_for(const Stage& stage, const CallShape& call) {
  if (!is_self_attention(call.stream)) return std::nullopt;
  return call.stream == Stream::kAudioSelf ? stage.audio : stage.video;
}

std::vector<int> numbers_of(std::vector<int> places, const CallShape& call) {
  for (int& place : places) {
    place += call.first_head;
  }
  return places;
}

bool fits(const TokenLayout& layout, const CallShape& call) {
  return layout.tokens() == call.queries && layout.tokens() == call.keys;
}

}  // namespace

struct Recorder::State {
  State(const CaptureOptions& options, const std::vector<Stream>& streams)
      : filter(options, streams), store(options), maps(filter.maps, store) {}

  [[nodiscard]] bool wants_forward() const {
    const std::vector<Pass>& passes = tracker.forward().passes;
    const auto is_wanted = [&](Pass pass) { return contains(filter.passes, pass); };
    return filter.steps.contains(tracker.step()) &&
           std::any_of(passes.begin(), passes.end(), is_wanted);
  }

  /// A module that a model runs twice in one forward gets the next evaluation, as a sampler would.
  [[nodiscard]] Site free_site(Pass pass, int row, const CallShape& call) const {
    Site site = tracker.site(pass, call.stream, call.block);
    while (run->records.contains({site, row})) {
      ++site.evaluation;
    }
    return site;
  }

  [[nodiscard]] Request blank_request(const CallShape& call, const HeadChoice& heads) const {
    Request request;
    request.call = call;
    request.options = {.heads = IndexList(format_indices(heads.profiled), "head"),
                       .sample = filter.sample,
                       .seed = filter.seed,
                       .probes = filter.probes_of(call.stream)};
    const std::optional<TokenLayout> layout = layout_for(tracker.forward().layouts, call);
    if (layout && fits(*layout, call)) request.options.layout = layout;
    if (filter.keep_steps.contains(tracker.step())) {
      request.qk_heads = heads.qk;
      request.v_heads = heads.v;
    }
    return request;
  }

  void check_room(const std::vector<Request>& requests) const {
    int64_t bytes = 0;
    for (const Request& request : requests) {
      const Footprint each = footprint_of(request.call, filter);
      for (const auto& [site, row] : request.rows) {
        bytes += each.step_maps + (request.qk_heads.empty() ? 0 : each.kept);
        if (!maps.has_mean(site, row, request.call.queries, request.call.keys)) {
          bytes += each.mean_maps;
        }
      }
    }
    store.check_budgets(bytes);
  }

  /// A record's small allocations land beside the host's large, aligned ones. glibc then cannot
  /// reuse the holes that those leave, and the process would grow by a tensor at every call.
  void keep_heap_small(const CallShape& call) {
    constexpr int64_t kBytesBetweenReleases = 32'000'000;
    unreleased += call.batch * call.queries * call.heads * call.head_size * size_of(call.dtype);
    if (unreleased < kBytesBetweenReleases) return;
    platform::release_freed_memory();
    unreleased = 0;
  }

  Filter filter;
  BulkStore store;
  MapKeeper maps;
  Rescue rescue{store};
  std::string leftovers = describe_leftovers(store.folder());
  StepTracker tracker;
  std::shared_ptr<Run> run = std::make_shared<Run>();
  GuidanceLog log{*run, tracker};
  Gaps gaps{*run};
  std::set<int> steps_seen;
  std::set<std::string_view> passes_seen;
  std::set<std::string_view> streams_seen;
  int64_t used_before_stage = 0;
  int64_t unreleased = 0;
  bool has_all_heads = true;  ///< Otherwise another process may hold all that was asked for.
};

Recorder::Recorder(const CaptureOptions& options, const std::vector<Stream>& streams,
                   std::string_view info)
    : state_(std::make_unique<State>(options, streams)) {
  state_->run->info = describe_capture(info, options);
  state_->run->sample = options.sample;
  state_->run->complete = false;
}

Recorder::~Recorder() = default;

const std::shared_ptr<Run>& Recorder::run() const {
  return state_->run;
}

bool Recorder::begin_forward(const Forward& forward) {
  const auto present_step = [&] {
    return std::pair(state_->tracker.stage(), state_->tracker.step());
  };
  const auto last_step = present_step();
  const bool new_stage = state_->tracker.advance(forward);
  if (present_step() != last_step) save_for_rescue();
  if (new_stage) {
    state_->run->stages.push_back(forward.layouts);
    state_->used_before_stage = state_->store.used();
  }
  if (state_->tracker.is_tiled()) {
    warn("the sampler works in tiles: each size of tile is a stage, and each tile an evaluation");
  }
  state_->log.begin_forward();
  state_->gaps.begin_forward();
  state_->steps_seen.insert(state_->tracker.step());
  for (const Pass pass : forward.passes) {
    state_->passes_seen.insert(name_of(pass));
  }
  return new_stage;
}

void Recorder::save_for_rescue() {
  try {
    state_->rescue.save(*run());
  } catch (const std::exception& error) {
    warn(fmt::format("if this process is killed, later steps cannot be recovered: {}",
                     error.what()));
  }
}

void Recorder::close() {
  state_->rescue.close();
}

std::string Recorder::expect(const StageOutline& outline) {
  if (run()->stages.empty()) fail("a stage cannot be outlined before its first forward has begun");
  state_->filter.check(outline);
  check_grid(outline);

  BulkStore& store = state_->store;
  const StageSize size = size_of_stage(outline, state_->tracker.forward().passes, state_->filter);
  store.expect(state_->used_before_stage + size.bulk - store.used());

  std::string text =
      fmt::format("stage {} will take about {}", state_->tracker.stage(), format_size(size.total));
  text += outline.steps
              ? fmt::format(" over {} step{}", *outline.steps, *outline.steps == 1 ? "" : "s")
              : fmt::format(" for its first step and {} for each further one",
                            format_size(size.per_step));
  const int64_t spilled = state_->used_before_stage + size.bulk - store.memory_budget();
  if (spilled > 0) {
    text += fmt::format("; {} will spill to {}", format_size(spilled), in_quotes(store.folder()));
    if (!store.has_disk_budget()) text += ", with a copy of the rest in case of a kill";
  }
  if (!state_->leftovers.empty()) text += "; " + std::exchange(state_->leftovers, {});
  return text;
}

void Recorder::check_grid(const StageOutline& outline) {
  const std::optional<TokenLayout>& layout = state_->tracker.forward().layouts.video;
  bool any_fits = false;
  std::vector<int> blocks;
  std::set<int64_t> token_counts;
  for (const CallShape& call : outline.calls) {
    if (!layout || call.stream == Stream::kAudioSelf || !is_self_attention(call.stream)) continue;
    if (fits(*layout, call)) {
      any_fits = true;
    } else {
      blocks.push_back(call.block);
      token_counts.insert(call.keys);
    }
  }
  if (blocks.empty()) return;
  const std::string misfit = fmt::format(
      "the grid {} has {} tokens, but the self-attention of block {} has {}", layout->describe(),
      layout->tokens(), format_indices(blocks), fmt::join(token_counts, " or "));
  if (!any_fits) fail("{}; correct the grid or the extra tokens", misfit);
  warn(misfit + ", so it has no positional metrics");
}

std::vector<Request> Recorder::requests(const CallShape& call, std::optional<Pass> skipped) {
  if (run()->stages.empty()) fail("an attention cannot be recorded before a forward has begun");
  State& state = *state_;
  state.gaps.note_call(call);
  state.streams_seen.insert(name_of(call.stream));
  state.has_all_heads = state.has_all_heads && call.heads == call.all_heads();
  state.log.add_call(call.stream, call.block, skipped);
  std::vector<Request> requests = preview(call, skipped);
  if (!requests.empty()) state.check_room(requests);
  return requests;
}

std::vector<Request> Recorder::preview(const CallShape& call, std::optional<Pass> skipped) const {
  if (run()->stages.empty()) return {};
  const State& state = *state_;
  const HeadChoice heads = state.filter.choose_heads(call);
  if (heads.profiled.empty() || !state.wants_forward()) return {};

  std::vector<Request> requests;
  int64_t last_taken = -2;
  for (int64_t row = 0; row < call.batch; ++row) {
    const auto [pass, number] = state.tracker.row_of(row, call.batch);
    if (pass == skipped || !contains(state.filter.passes, pass)) continue;
    if (row != last_taken + 1) {
      requests.push_back(state.blank_request(call, heads));
      requests.back().first_row = row;
    }
    requests.back().rows.emplace_back(state.free_site(pass, number, call), number);
    last_taken = row;
  }
  return requests;
}

void Recorder::add(const Request& request, const Profile& profile,
                   const std::vector<KeptHead>& kept) {
  if (profile.metrics.shape()[0] != std::ssize(request.rows) ||
      kept.size() != request.qk_heads.size()) {
    fail("the profile or the kept heads do not match their request");
  }
  for (int batch = 0; batch < std::ssize(request.rows); ++batch) {
    Record record;
    std::tie(record.site, record.row) = request.rows[batch];
    record.sigma = state_->tracker.forward().sigma;
    record.queries = request.call.queries;
    record.keys = request.call.keys;
    record.heads = numbers_of(profile.heads, request.call);
    record.arrays[arrays::kMetrics] =
        std::make_shared<StoredTensor>(profile.metrics[batch].clone());
    if (profile.errors) {
      record.arrays[arrays::kErrors] =
          std::make_shared<StoredTensor>((*profile.errors)[batch].clone());
    }
    state_->gaps.note_non_finite(record, profile, batch);
    try {
      Record whole = record;
      whole.qk_heads = numbers_of(request.qk_heads, request.call);
      whole.v_heads = numbers_of(request.v_heads, request.call);
      if (!kept.empty()) store_kept(kept, batch, state_->store, whole);
      state_->maps.insert(std::move(whole), profile, batch, *run());
    } catch (const FileError& error) {
      run()->records.emplace(request.rows[batch], std::move(record));
      state_->gaps.note_loss(request.call,
                             fmt::format("{}, so the run has only the metrics of", error.what()));
    }
  }
  state_->keep_heap_small(request.call);
}

void Recorder::add_out_of_memory(const Request& request) {
  state_->gaps.note_loss(request.call, "the profiler ran out of memory, so the run lacks");
}

void Recorder::record(Stream stream, int block, std::span<const AttentionInput> slices,
                      std::optional<Pass> skipped, const Execution& execution) {
  for (const Request& request : requests(shape_of(stream, block, slices), skipped)) {
    if (!request.v_heads.empty() && !slices.front().v) {
      fail("keep_qkv= needs v, which this call lacks");
    }
    const int64_t rows = std::ssize(request.rows);
    std::vector<KeptHead> kept;
    for (const int head : request.qk_heads) {
      kept.push_back(select(slices, request.first_row, rows, head));
    }
    add(request, profile(select(slices, request.first_row, rows), request.options, execution),
        kept);
  }
}

bool Recorder::wants(Stream stream, int block) const {
  return state_->wants_forward() && state_->filter.wants(stream, block);
}

void Recorder::add_skip(Stream stream, int block) {
  state_->log.add_skip(stream, block, {}, {});
}

void Recorder::add_edits(const CallShape& call, const SteerPlan& plan) {
  for (const Action& action : plan.actions) {
    const Pass pass = state_->tracker.row_of(action.row, call.batch).pass;
    state_->log.add_edit(pass);
    if (!action.removes_attention()) continue;
    const bool whole =
        action.kind == ActionKind::kDropModule || std::ssize(action.heads) == call.all_heads();
    state_->log.add_skip(call.stream, call.block, pass,
                         whole ? std::vector<int>() : numbers_of(action.heads, call));
  }
}

void Recorder::add_prediction(Modality modality, const Tensor& denoised) {
  if (run()->stages.empty() || denoised.shape().empty()) {
    fail("a prediction needs a forward and a batch");
  }
  state_->log.add_prediction(modality, denoised);
}

void Recorder::add_guidance_note(const std::string& note) {
  state_->log.add_note(note);
}

void Recorder::end_forward(const std::vector<std::pair<Stream, int>>& expected) {
  std::vector<std::pair<Stream, int>> wanted = expected;
  std::erase_if(wanted, [&](const auto& site) { return !wants(site.first, site.second); });
  state_->gaps.end_forward(wanted, state_->tracker);
}

void Recorder::warn(const std::string& warning) {
  state_->gaps.warn(warning);
}

void Recorder::describe(std::string_view info) {
  run()->info = merge_info(run()->info, info);
}

void Recorder::finish() {
  State& state = *state_;
  close();
  state.log.finish();
  if (run()->stages.empty()) {
    fail(
        "no attention call was seen, because the model itself was never called under the capture; "
        "call model(x), not one of its methods or parts, and if it was compiled, capture the "
        "compiled model");
  }
  if (state.streams_seen.empty()) {
    fail(
        "no attention call was seen, though the model ran; it must call PyTorch's "
        "scaled_dot_product_attention, outside compiled code (diffusers: the 'native' backend; "
        "transformers: attn_implementation='sdpa')");
  }
  if (run()->records.empty() && state.has_all_heads && !state.gaps.has_losses()) {
    fail(
        "nothing was recorded: the model ran step {}, pass {} and stream {}; widen steps=, passes= "
        "or streams=",
        format_indices({state.steps_seen.begin(), state.steps_seen.end()}),
        fmt::join(state.passes_seen, ", "), fmt::join(state.streams_seen, ", "));
  }
  const auto keeps = [](const auto& entry) { return !entry.second.qk_heads.empty(); };
  const bool asked_to_keep =
      !state.filter.keep_qk.entries().empty() || !state.filter.keep_qkv.entries().empty();
  if (asked_to_keep && state.has_all_heads && !state.gaps.has_losses() &&
      std::none_of(run()->records.begin(), run()->records.end(), keeps)) {
    warn("no q or k was kept: keep_steps names no step that was recorded");
  }
  run()->complete = true;
}

std::vector<int> CallShape::places_of(const std::vector<int>& numbers) const {
  std::vector<int> places;
  for (const int number : numbers) {
    if (number >= first_head && number < first_head + heads) places.push_back(number - first_head);
  }
  return places;
}

CallShape shape_of(Stream stream, int block, std::span<const AttentionInput> slices) {
  const int64_t queries = count_queries(slices);
  const AttentionInput& first = slices.front();
  return {stream,       block,        first.batch(),     first.heads(),
          queries,      first.keys(), first.head_size(), first.value_size(),
          first.q.dtype};
}

}  // namespace headscope
