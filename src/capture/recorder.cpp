#include "headscope/recorder.h"

#include <algorithm>
#include <set>

#include "capture/bulk_store.h"
#include "capture/checkpoint.h"
#include "capture/file_limits.h"
#include "capture/filter.h"
#include "capture/footprint.h"
#include "capture/guidance_log.h"
#include "capture/kept.h"
#include "capture/layout_checks.h"
#include "capture/map_keeper.h"
#include "capture/missed_calls.h"
#include "capture/outputs.h"
#include "capture/own_columns.h"
#include "capture/run_info.h"
#include "capture/segment_shares.h"
#include "core/convert.h"
#include "core/fail.h"
#include "core/numbers.h"
#include "core/paths.h"
#include "forward/step_tracker.h"
#include "kernels/plan.h"
#include "store/arrays.h"
#include "store/json.h"
#include "store/limits.h"
#include "store/platform.h"

namespace headscope {
namespace {

Record record_for(const Request& request, const Profile& profile, int batch) {
  Record record;
  std::tie(record.site, record.row) = request.rows[batch];
  record.queries = request.call.queries;
  record.keys = request.call.keys;
  record.heads = request.call.numbers_of(profile.heads);
  record.layouts = request.layouts;
  return record;
}

}  // namespace

struct Recorder::State {
  State(const CaptureOptions& options, const std::vector<Stream>& streams, const BlockLists& lists)
      : filter(options, streams, lists), store(options), maps(filter.maps, store) {}

  [[nodiscard]] bool wants_forward(Stream stream) const {
    return filter.steps.contains(tracker.step()) && tracker.may_run(filter.passes, stream);
  }

  /// A module that a model runs twice in one forward gets the next evaluation, as a sampler would.
  [[nodiscard]] Site free_site(Pass pass, int row, const CallShape& call) const {
    Site site = tracker.site(pass, call.stream, call.block);
    while (run->records.contains({site, row}) || reserved.contains({site, row})) {
      ++site.evaluation;
    }
    return site;
  }

  [[nodiscard]] Request blank_request(const CallShape& call, int64_t row,
                                      const HeadChoice& heads) const {
    const Stage& layouts = *tracker.layouts_of(call, row);
    Request request;
    request.call = call;
    request.first_row = row;
    request.layouts = tracker.record_layouts(call, row);
    request.options = {.heads = IndexList(format_indices(heads.profiled), "head"),
                       .sample = filter.sample,
                       .seed = filter.seed,
                       .probes = filter.probes.on(call, layouts)};
    const std::optional<TokenLayout> layout = positional_grid(layouts, call.stream);
    if (layout && grid_fits(*layout, call)) request.options.layout = layout;
    if (filter.keep_steps.contains(tracker.step())) {
      request.qk_heads = heads.qk;
      request.v_heads = heads.v;
      request.output_heads = heads.output;
    }
    request.needs_maps = filter.maps != MapMode::kNone || !request.options.probes.empty();
    request.averages_maps = filter.maps != MapMode::kSteps;
    request_segments(layouts, request);
    return request;
  }

  void check_room(const std::vector<Request>& requests) const {
    int64_t bytes = 0;
    for (const Request& request : requests) {
      const Footprint each = footprint_of(request.call, filter);
      for (int64_t batch = 0; batch < std::ssize(request.rows); ++batch) {
        const bool keeps = !request.qk_heads.empty() || !request.output_heads.empty();
        bytes += each.step_maps + (keeps ? each.kept : 0);
        if (!maps.has_mean(request, batch)) bytes += each.mean_maps;
      }
    }
    store.check_budgets(bytes + maps.awaited_bytes());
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
  CaptureCheckpoint checkpoint{store};
  std::string leftovers = describe_leftovers(store.folder());
  StepTracker tracker;
  std::shared_ptr<Run> run = std::make_shared<Run>();
  GuidanceLog log{*run, tracker};
  MissedCalls missed_calls{*run, filter, tracker};
  TensorCount tensors;
  OwnColumns own_columns;
  std::set<std::pair<Site, int>> reserved;
  std::optional<int> outlined_steps;
  std::set<int> steps_seen;
  std::set<std::string_view> passes_seen;
  std::set<std::string_view> streams_seen;
  int64_t used_before_stage = 0;
  int64_t unreleased = 0;
  bool has_all_heads = true;  ///< Otherwise another process may hold all that was asked for.
};

Recorder::Recorder(const CaptureOptions& options, const std::vector<Stream>& streams,
                   std::string_view info, const BlockLists& block_lists)
    : state_(std::make_unique<State>(options, streams, block_lists)) {
  state_->run->block_lists = block_lists;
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
  check_grids(forward.layouts);
  check_stage_segments(forward.layouts);
  state_->own_columns.begin_forward(forward.layouts);
  const bool new_stage = state_->tracker.advance(forward);
  if (present_step() != last_step) save_checkpoint();
  if (new_stage) {
    state_->run->stages.push_back(forward.layouts);
    state_->used_before_stage = state_->store.used() + state_->maps.awaited_bytes();
    state_->outlined_steps.reset();
  }
  state_->reserved.clear();
  // The first forward may have been a pass without the reference audio.
  if (contains(forward.passes, Pass::kCond)) {
    state_->run->stages.at(state_->tracker.stage()) = forward.layouts;
  }
  if (forward.window) {
    warn(
        "the sampler works in context windows: windows that differ in their video or audio tokens "
        "are stages, and each window is an "
        "evaluation; the guidance table lists their frames");
  } else if (state_->tracker.is_tiled()) {
    warn("the sampler works in tiles: each size of tile is a stage, and each tile an evaluation");
  }
  for (const std::shared_ptr<const Stage>& layouts : state_->tracker.layouts()) {
    check_stage_segments(*layouts);
  }
  for (const std::string& warning : state_->filter.probes.begin_forward(forward)) {
    warn(warning);
  }
  state_->log.begin_forward();
  state_->missed_calls.begin_forward();
  state_->steps_seen.insert(state_->tracker.step());
  for (const Pass pass : forward.passes) {
    state_->passes_seen.insert(name_of(pass));
  }
  return new_stage;
}

void Recorder::save_checkpoint() {
  try {
    if (state_->checkpoint.is_due(*run())) state_->checkpoint.save(run_with_gaps());
  } catch (const std::exception& error) {
    warn(fmt::format("if this process is killed, later steps cannot be recovered: {}",
                     error.what()));
  }
}

Run Recorder::run_with_gaps() const {
  Run copy = *run();
  for (const std::string& warning : state_->missed_calls.skipped_blocks()) {
    if (!contains(copy.warnings, warning)) copy.warnings.push_back(warning);
  }
  return copy;
}

void Recorder::close() {
  state_->checkpoint.close();
  state_->missed_calls.warn_of_skipped_blocks();
}

bool Recorder::is_recoverable() const {
  return state_->checkpoint.owns_files();
}

void Recorder::keep_recovery_files() {
  state_->missed_calls.warn_of_skipped_blocks();
  state_->checkpoint.keep(*run());
}

std::optional<std::filesystem::path> Recorder::recovery_file() const {
  return state_->checkpoint.file();
}

std::string Recorder::take_leftovers() {
  return std::exchange(state_->leftovers, {});
}

std::string Recorder::expect(const StageOutline& outline) {
  if (run()->stages.empty()) fail("a stage cannot be outlined before its first forward has begun");
  state_->filter.check(outline);
  for (const std::string& misfit : find_misfits(state_->tracker, outline.calls)) {
    warn(misfit);
  }
  state_->outlined_steps = outline.steps;
  state_->missed_calls.expect_steps(outline.steps);

  BulkStore& store = state_->store;
  const StageSize size = size_of_stage(outline, state_->tracker, state_->filter);
  store.expect(state_->used_before_stage + size.bulk - store.used());

  std::string text =
      fmt::format("stage {} will take about {}", state_->tracker.stage(), format_size(size.total));
  const int steps = outline.steps.value_or(0) - state_->tracker.first_step();
  text += outline.steps ? fmt::format(" over {} step{}", steps, steps == 1 ? "" : "s")
                        : fmt::format(" for its first step and {} for each further one",
                                      format_size(size.per_step));
  const int64_t spilled = state_->used_before_stage + size.bulk - store.memory_budget();
  if (spilled > 0) {
    text += fmt::format("; {} will spill to {}", format_size(spilled), in_quotes(store.folder()));
    if (!store.has_disk_budget()) text += ", with a copy of the rest in case of a kill";
  }
  if (!state_->leftovers.empty()) text += "; " + take_leftovers();
  return text;
}

std::vector<Request> Recorder::requests(const CallShape& call, std::optional<Pass> skipped) {
  if (run()->stages.empty()) fail("an attention cannot be recorded before a forward has begun");
  State& state = *state_;
  if (call.block < 0 || call.block >= limits::kBlocks) {
    fail("blocks count from 0 to {}, so there is no block {}", limits::kBlocks - 1, call.block);
  }
  state.missed_calls.note_call(call);
  state.streams_seen.insert(name_of(call.stream));
  if (call.is_nag) state.passes_seen.insert(name_of(Pass::kNag));
  state.has_all_heads = state.has_all_heads && call.heads == call.all_heads();
  state.log.add_call(call, skipped);
  std::vector<Request> requests = preview(call, skipped);
  const std::map<std::string, Tensor> own = state.own_columns.take(call);
  if (requests.empty()) return requests;
  for (Request& request : requests) {
    request.columns = own;
  }
  state.check_room(requests);
  state.tensors.add(requests.front());
  return requests;
}

std::vector<Request> Recorder::preview(const CallShape& call, std::optional<Pass> skipped) const {
  if (run()->stages.empty()) return {};
  const State& state = *state_;
  const HeadChoice heads = state.filter.choose_heads(call);
  if (heads.profiled.empty() || !state.wants_forward(call.stream)) return {};

  std::vector<Request> requests;
  int64_t last_taken = -2;
  for (int64_t row = 0; row < call.batch; ++row) {
    const auto [pass, number] = state.tracker.row_of(row, call);
    if (pass == skipped || !contains(state.filter.passes, pass)) continue;
    if (row != last_taken + 1 ||
        state.tracker.layouts_of(call, row) != state.tracker.layouts_of(call, last_taken)) {
      requests.push_back(state.blank_request(call, row, heads));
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
  if (!request.output_heads.empty() && !request.outputs) {
    state_->missed_calls.note_loss(request.call, "the host gave no output to keep for");
  }
  const int64_t mean_bytes = footprint_of(request.call, state_->filter).mean_maps;
  for (int batch = 0; batch < std::ssize(request.rows); ++batch) {
    Record record = record_for(request, profile, batch);
    record.sigma = state_->tracker.forward().sigma;
    record.arrays[arrays::kMetrics] =
        std::make_shared<StoredTensor>(profile.metrics[batch].clone());
    if (profile.errors) {
      record.arrays[arrays::kErrors] =
          std::make_shared<StoredTensor>((*profile.errors)[batch].clone());
    }
    store_segment_shares(request, profile, batch, record);
    store_own_columns(request, batch, record);
    store_output_norms(request, batch, record);
    state_->missed_calls.note_non_finite(record, profile, batch);
    try {
      Record whole = record;
      whole.qk_heads = request.call.numbers_of(request.qk_heads);
      whole.v_heads = request.call.numbers_of(request.v_heads);
      if (!kept.empty()) store_kept(kept, batch, state_->store, whole);
      store_outputs(request, batch, state_->store, whole);
      state_->maps.insert(std::move(whole), request, profile, batch, mean_bytes, *run());
    } catch (const FileError& error) {
      run()->records.emplace(request.rows[batch], std::move(record));
      state_->missed_calls.note_loss(
          request.call, fmt::format("{}, so the run has only the metrics of", error.what()));
    }
  }
  if (profile.key_map.size() > 0) state_->keep_heap_small(request.call);
}

void Recorder::add_column(const CallShape& call, const std::string& name, const Tensor& values) {
  if (run()->stages.empty()) fail("a column cannot be recorded before a forward has begun");
  if (state_->own_columns.add(call, name, values)) {
    warn(fmt::format("the column '{}' had infinite values, which the run holds as NaN", name));
  }
}

void Recorder::add_phrase(const std::string& name, const IndexList& tokens) {
  for (const std::string& probe :
       {name + std::string(kRoutedSuffix), name + std::string(kUnroutedSuffix)}) {
    state_->filter.probes.add_words({{probe, tokens}});
    describe(dump_json({{"settings", {{"probes", {{"text", {{probe, tokens.text()}}}}}}}}));
  }
}

void Recorder::reserve(const Request& request) {
  state_->reserved.insert(request.rows.begin(), request.rows.end());
}

void Recorder::add_means(const Request& request, const Profile& maps, int steps) {
  if (maps.key_map.shape()[0] != std::ssize(request.rows) || steps < 1) {
    fail("the maps do not match their request");
  }
  try {
    for (int batch = 0; batch < std::ssize(request.rows); ++batch) {
      state_->maps.add_mean(request, maps, batch, steps);
    }
  } catch (const FileError& error) {
    warn(fmt::format("{}, so the run lacks some maps", error.what()));
  }
}

bool Recorder::wants_means() const {
  const State& state = *state_;
  constexpr int kLongestSampling = 10'000;
  const int step = state.tracker.step();
  const int end = state.outlined_steps.value_or(step + kLongestSampling);
  bool is_last = true;
  for (int later = step + 1; is_last && later < end; ++later) {
    is_last = !state.filter.steps.contains(later);
  }
  return is_last || state.store.used() + state.maps.awaited_bytes() > state.store.memory_budget();
}

void Recorder::add_out_of_memory(const Request& request) {
  state_->missed_calls.note_loss(request.call, "the profiler ran out of memory, so the run lacks");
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
  return state_->wants_forward(stream) && state_->filter.wants(stream, block);
}

void Recorder::add_skip(Stream stream, int block) {
  state_->log.add_skip(stream, block, {}, {});
}

void Recorder::add_edits(const CallShape& call, const SteerPlan& plan) {
  for (const BiasTerm& route : plan.routes) {
    state_->log.add_edit(state_->tracker.row_of(route.row, call).pass);
  }
  for (const Action& action : plan.actions) {
    const Pass pass = state_->tracker.row_of(action.row, call).pass;
    state_->log.add_edit(pass);
    if (!action.removes_attention()) continue;
    const bool whole =
        action.kind == ActionKind::kDropModule || std::ssize(action.heads) == call.all_heads();
    state_->log.add_skip(call.stream, call.block, pass,
                         whole ? std::vector<int>() : call.numbers_of(action.heads));
  }
}

void Recorder::add_prediction(Modality modality, const Tensor& denoised) {
  keep_prediction(modality, convert(denoised, DType::kFloat32));
}

void Recorder::keep_prediction(Modality modality, const Tensor& denoised) {
  if (run()->stages.empty() || denoised.shape().empty() || denoised.dtype() != DType::kFloat32) {
    fail("a prediction needs a forward and a batch, and is kept in float32");
  }
  state_->log.add_prediction(modality, denoised);
}

void Recorder::add_guidance_note(const std::string& note) {
  state_->log.add_note(note);
}

void Recorder::add_hidden(Stream stream, int block, const std::string& cause) {
  if (run()->stages.empty()) fail("an attention cannot be hidden before a forward has begun");
  state_->missed_calls.note_hidden(stream, block, cause);
  state_->log.add_hidden(stream, block, cause);
}

void Recorder::end_forward(const std::vector<std::pair<Stream, int>>& expected) {
  std::vector<std::pair<Stream, int>> wanted = expected;
  std::erase_if(wanted, [&](const auto& site) { return !wants(site.first, site.second); });
  if (run()->stages.empty()) return;
  state_->missed_calls.end_forward(wanted);
  state_->log.end_forward();
}

void Recorder::warn(const std::string& warning) {
  state_->missed_calls.warn(warning);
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
        "scaled_dot_product_attention, or one of diffusers' attention backends, outside compiled "
        "code (transformers: attn_implementation='sdpa')");
  }
  for (const std::string& warning : state.missed_calls.skipped_steps()) {
    warn(warning);
  }
  if (run()->records.empty() && state.has_all_heads && !state.missed_calls.has_losses()) {
    std::vector<std::string> skipped = state.missed_calls.skipped_blocks();
    if (skipped.empty()) skipped = state.missed_calls.skipped_steps();
    const std::string cause = skipped.empty() ? "" : "; " + skipped.front();
    fail(
        "nothing was recorded: the model ran step {}, pass {} and stream {}; widen steps=, passes= "
        "or streams={}",
        format_indices({state.steps_seen.begin(), state.steps_seen.end()}),
        fmt::join(state.passes_seen, ", "), fmt::join(state.streams_seen, ", "), cause);
  }
  const auto keeps = [](const auto& entry) { return !entry.second.qk_heads.empty(); };
  const bool asked_to_keep =
      !state.filter.keep_qk.entries().empty() || !state.filter.keep_qkv.entries().empty();
  if (asked_to_keep && state.has_all_heads && !state.missed_calls.has_losses() &&
      std::none_of(run()->records.begin(), run()->records.end(), keeps)) {
    warn("no q or k was kept: keep_steps names no step that was recorded");
  }
  if (const auto words = state.filter.probes.unrecorded_words(*run());
      !words.empty() && state.has_all_heads && !state.missed_calls.has_losses()) {
    warn(
        fmt::format("no recorded attention has the prompt's tokens as keys, so the run lacks the "
                    "probe '{}'; widen streams= or blocks=, or name the text in segments=",
                    fmt::join(words, "', '")));
  }
  run()->complete = true;
}

}  // namespace headscope
