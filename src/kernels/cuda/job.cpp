// The host's side of the cuda engine. It checks that the kernels can take a call, lays out their
// scratch memory, and describes each slice of queries to them as a `KernelCall`. launch.cu explains
// the passes that then run.
#include "kernels/cuda/job.h"

#include <cmath>
#include <numbers>

#include "core/fail.h"
#include "core/numbers.h"
#include "headscope/call_kind.h"

namespace headscope::cuda {

/// With no memory, it only counts the bytes.
class Scratch {
 public:
  explicit Scratch(std::byte* memory) : start_(reinterpret_cast<uintptr_t>(memory)) {}

  template <typename T>
  [[nodiscard]] T* take(int64_t count) {
    constexpr int64_t kAlignment = 128;
    const int64_t bytes = round_up(count * int64_t{sizeof(T)}, kAlignment);
    const int64_t offset = std::exchange(used_, used_ + bytes);
    most_ = std::max(most_, used_);
    return reinterpret_cast<T*>(start_ + offset);
  }

  [[nodiscard]] int64_t used() const { return used_; }
  [[nodiscard]] int64_t most() const { return most_; }
  void rewind(int64_t used) { used_ = used; }

 private:
  uintptr_t start_;
  int64_t used_ = 0;
  int64_t most_ = 0;
};

namespace {

Operand operand_of(const TensorView& view, int query_heads) {
  return {static_cast<const uint16_t*>(view.data), view.strides[0], view.strides[1],
          view.strides[2], query_heads / static_cast<int>(view.shape[2])};
}

Grid grid_of(const TokenLayout& layout) {
  constexpr uint64_t kRange = uint64_t{1} << 32;
  if ((layout.frame_tokens() + kTileTokens) * layout.columns >= static_cast<int64_t>(kRange)) {
    fail("the frames of the grid {} are too wide for the cuda engine", layout.describe());
  }
  return {static_cast<int>(layout.extra_before), static_cast<int>(layout.grid_tokens()),
          static_cast<int>(layout.frame_tokens()), static_cast<int>(layout.columns),
          kRange / layout.columns + 1};
}

KernelCall call_for(const AttentionInput& slice, const Job::Memory& memory) {
  return {.dtype = slice.q.dtype,
          .head_size = static_cast<int>(slice.head_size()),
          .batch = static_cast<int>(slice.batch()),
          .keys = static_cast<int>(slice.keys()),
          .query_offset = static_cast<int>(slice.query_offset.value_or(0)),
          .scale = static_cast<float>(slice.effective_scale() * std::numbers::log2e),
          .q = operand_of(slice.q, slice.heads()),
          .k = operand_of(slice.k, slice.heads()),
          .v = operand_of(slice.v.value_or(slice.k), slice.heads()),
          .heads = {nullptr, slice.heads()},
          .queries = {nullptr, static_cast<int>(slice.queries())},
          .device = memory.device,
          .stream = memory.stream};
}

/// Call it once the heads and queries are chosen. Calls run in turn, so their masks share memory.
void add_mask(const AttentionInput& input, Scratch& scratch, KernelCall& call) {
  if (!input.mask && !input.causal) return;
  Mask& mask = call.mask;
  if (const std::optional<TensorView> view = input.broadcast_mask()) {
    const Shape& strides = view->strides;
    mask = {view->data, view->dtype, strides[0], strides[1], strides[2], strides[3]};
  }
  mask.causal = input.causal;
  mask.batches = mask.batch_stride != 0 ? call.batch : 1;
  mask.heads = mask.head_stride != 0 ? call.heads.count : 1;
  mask.rows = mask.query_stride != 0 || mask.causal ? call.queries.count : 1;
  mask.row_tiles = static_cast<int>(ceil_div(mask.rows, kTileTokens));
  mask.key_tiles = static_cast<int>(ceil_div(call.keys, kTileTokens));
  mask.table_rows = std::min(mask.rows, kMaxTableRows);
  mask.padded_rows = static_cast<int>(round_up(call.queries.count, kMaxBlockRows));
  // A tile of keys can start at any key, and is read whole.
  mask.padded_keys = static_cast<int>(round_up(call.keys + kTileTokens, kMaxBlockRows));

  const int64_t before = scratch.used();
  const int64_t planes = int64_t{mask.batches} * mask.heads;
  mask.row_maxima = scratch.take<float>(planes * mask.rows);
  mask.fingerprints = scratch.take<uint32_t>(planes * mask.rows);
  mask.biases = scratch.take<float>(planes * mask.table_rows * mask.padded_keys);
  mask.weights = scratch.take<float>(planes * mask.table_rows * mask.padded_keys);
  mask.table_offsets = scratch.take<uint32_t>(planes * mask.padded_rows);
  mask.tiles = scratch.take<MaskTile>(planes * mask.row_tiles * mask.key_tiles);
  mask.squared_lengths = scratch.take<float>(call.batch * call.heads.count * 2 * kLengthParts);
  scratch.rewind(before);
}

}  // namespace

bool is_readable(const TensorView& operand) {
  constexpr int kAlignment = 16;
  bool aligned = reinterpret_cast<uintptr_t>(operand.data) % kAlignment == 0;
  for (int axis = 0; axis < 3; ++axis) {
    const int64_t step = operand.strides[axis] * size_of(operand.dtype);
    aligned = aligned && (operand.shape[axis] == 1 || step % kAlignment == 0);
  }
  return aligned && operand.strides[3] == 1;
}

Job::Job(std::vector<AttentionInput> slices, const std::optional<ProfileOptions>& options)
    : slices_(std::move(slices)) {
  static_cast<void>(count_queries(slices_));
  for (const AttentionInput& slice : slices_) {
    if (const auto reason = cuda_coverage_gap(CallKind::of(slice))) fail("cuda {}", *reason);
    if (!is_readable(slice.q) || !is_readable(slice.k) || (slice.v && !is_readable(*slice.v))) {
      fail("the cuda engine needs each token's values consecutive, and aligned to 16 bytes");
    }
    if (!slice.mask_row_of_query.empty()) fail("the cuda engine takes no mask_row_of_query");
    if (!slice.bias.empty()) fail("the cuda engine takes no bias terms; add them to the mask");
  }
  if (!options) return;
  plan_ = make_plan(slices_, *options);

  std::vector<int32_t> keys = {0, static_cast<int32_t>(plan_->keys - 1)};
  sort_unique(keys);
  indices_ = plan_->heads;
  indices_.insert(indices_.end(), {0, static_cast<int32_t>(keys.size())});
  for (const ProbeKeys& probe : plan_->probes) {
    keys.insert(keys.end(), probe.keys.begin(), probe.keys.end());
    indices_.push_back(static_cast<int32_t>(keys.size()));
  }
  indices_.insert(indices_.end(), keys.begin(), keys.end());
  queries_at_ = std::ssize(indices_);
  if (!plan_->lists_rows()) return;
  for (const AttentionInput& slice : slices_) {
    const std::vector<int> queries = rows_in_slice(*plan_, slice).queries;
    indices_.insert(indices_.end(), queries.begin(), queries.end());
  }
  for (const int row : plan_->rows) {
    indices_.push_back(static_cast<int32_t>(row - plan_->first_query));
  }
}

int64_t Job::scratch_bytes() const {
  Scratch scratch(nullptr);
  // Only addresses are worked out, so the host's copy of the indices will do.
  static_cast<void>(calls({.indices = indices_.data()}, scratch));
  return scratch.most();
}

Statistics Job::statistics_in(Scratch& scratch) const {
  const int64_t heads = plan_->batch * std::ssize(plan_->heads);
  const int64_t rows = std::ssize(plan_->rows);
  const int64_t padded_rows = round_up(rows, kMaxBlockRows);
  return {.values = scratch.take<float>(heads * column_count(*plan_) * rows),
          .columns = static_cast<int>(column_count(*plan_)),
          .all_rows = static_cast<int>(rows),
          .key_mass = scratch.take<float>(heads * plan_->keys),
          .log_totals = scratch.take<float>(heads * padded_rows),
          .padded_rows = static_cast<int>(padded_rows)};
}

Summary Job::summary_of(const Statistics& statistics, const Memory& memory) const {
  const auto [first_grid_row, end_grid_row] = rows_on_grid(*plan_);
  return {.queries = static_cast<int>(plan_->queries),
          .sampled_queries =
              plan_->lists_rows() ? memory.indices + queries_at_ + statistics.all_rows : nullptr,
          .first_grid_row = first_grid_row,
          .end_grid_row = end_grid_row,
          .per_nat = static_cast<float>(per_nat(*plan_)),
          .columns = static_cast<int>(first_probe_column(*plan_)),
          .out = memory.summaries,
          .maps = memory.maps};
}

void Job::add_profile(const AttentionInput& slice, const Memory& memory, KernelCall& call) const {
  const auto [first_row, end_row] = rows_between(*plan_, call.query_offset, slice.queries());
  const auto heads = static_cast<int>(plan_->heads.size());
  const int sets = 1 + static_cast<int>(plan_->probes.size());
  call.heads = {memory.indices, heads};
  call.queries = {plan_->lists_rows() ? memory.indices + queries_at_ + first_row : nullptr,
                  end_row - first_row};
  call.key_sets = {memory.indices + heads + sets + 1, memory.indices + heads, sets};
  if (plan_->layout) call.grid = grid_of(*plan_->layout);
  call.statistics.first_row = first_row;
}

std::vector<KernelCall> Job::calls(const Memory& memory, Scratch& scratch) const {
  const AttentionInput& first = slices_.front();
  auto* const output = static_cast<uint16_t*>(memory.output);
  const bool fuses = plan_ && !plan_->lists_rows() && std::ssize(plan_->heads) == first.heads();
  std::vector<KernelCall> calls;
  if (first.v && !fuses) {
    KernelCall& call = calls.emplace_back(call_for(first, memory));
    call.output = output;
    add_mask(first, scratch, call);
  }
  if (!plan_ || plan_->heads.empty()) return calls;

  const Statistics statistics = statistics_in(scratch);
  for (const AttentionInput& slice : slices_) {
    KernelCall& call = calls.emplace_back(call_for(slice, memory));
    if (fuses) call.output = output;
    call.statistics = statistics;
    add_profile(slice, memory, call);
    add_mask(slice, scratch, call);
  }
  calls.back().summary = summary_of(statistics, memory);
  return calls;
}

void Job::launch(const Memory& memory, Launcher launcher) const {
  const bool has_output = memory.output != nullptr;
  if (has_output != slices_.front().v.has_value() || (has_output && slices_.size() > 1)) {
    fail("the attention output goes with v, and with one slice at a time");
  }
  Scratch scratch(memory.scratch);
  for (const KernelCall& call : calls(memory, scratch)) {
    if (const char* fault = launcher(&call)) fail<Error>("the cuda engine cannot start: {}", fault);
  }
}

}  // namespace headscope::cuda
