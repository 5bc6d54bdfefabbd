#include "kernels/cuda/job.h"

#include <cmath>
#include <numbers>

#include "core/convert.h"
#include "core/fail.h"
#include "core/numbers.h"
#include "headscope/backends.h"
#include "kernels/row_statistics.h"

namespace headscope::cuda {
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

/// Call it once the heads and queries are chosen.
void add_mask(const AttentionInput& input, float* peaks, KernelCall& call) {
  Mask& mask = call.mask;
  if (const std::optional<TensorView> view = input.broadcast_mask()) {
    const Shape& strides = view->strides;
    mask = {view->data, view->dtype, strides[0], strides[1], strides[2], strides[3]};
  }
  mask.causal = input.causal;
  if (!input.mask && !input.causal) return;
  mask.peaks = peaks;
  mask.batches = mask.batch_stride != 0 ? call.batch : 1;
  mask.heads = mask.head_stride != 0 ? call.heads.count : 1;
  mask.rows = mask.query_stride != 0 || mask.causal ? call.queries.count : 1;
}

void queue(Launcher launcher, const KernelCall& call) {
  if (const char* fault = launcher(&call)) fail<Error>("the cuda engine cannot start: {}", fault);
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
  if (!plan_->sampled) return;
  for (const AttentionInput& slice : slices_) {
    const std::vector<int> queries = rows_in_slice(*plan_, slice).queries;
    indices_.insert(indices_.end(), queries.begin(), queries.end());
  }
}

int64_t Job::padded_rows() const {
  int64_t most = 0;
  for (const AttentionInput& slice : slices_) {
    most = std::max(most, slice.queries());
  }
  return round_up(most, kMaxBlockRows);
}

int64_t Job::scratch_floats() const {
  constexpr int kPerRow = 2;  // Its mask's peak, and its sum.
  return kPerRow * slices_.front().batch() * slices_.front().heads() * padded_rows();
}

int64_t Job::value_floats() const {
  return plan_->batch * std::ssize(plan_->heads) * column_count(*plan_) * std::ssize(plan_->rows);
}

int64_t Job::result_floats() const {
  return plan_ ? value_floats() + plan_->batch * std::ssize(plan_->heads) * plan_->keys : 0;
}

KernelCall Job::call_for(const AttentionInput& slice, const Memory& memory) const {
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

void Job::add_profile(const AttentionInput& slice, const Memory& memory, KernelCall& call) const {
  const SliceRows rows = rows_in_slice(*plan_, slice);
  const auto heads = static_cast<int>(plan_->heads.size());
  const int sets = 1 + static_cast<int>(plan_->probes.size());
  call.heads = {memory.indices, heads};
  call.queries = {plan_->sampled ? memory.indices + queries_at_ + rows.first_row : nullptr,
                  static_cast<int>(rows.queries.size())};
  call.key_sets = {memory.indices + heads + sets + 1, memory.indices + heads, sets};
  if (plan_->layout) call.grid = grid_of(*plan_->layout);
  call.statistics = {.values = memory.results + rows.first_row,
                     .columns = static_cast<int>(column_count(*plan_)),
                     .all_rows = static_cast<int>(plan_->rows.size()),
                     .key_mass = memory.results + value_floats(),
                     .adds_key_mass = rows.first_row > 0,
                     .log_totals = memory.scratch + scratch_floats() / 2,
                     .padded_rows = static_cast<int>(padded_rows())};
}

void Job::launch(const Memory& memory, Launcher launcher) const {
  const AttentionInput& first = slices_.front();
  auto* const output = static_cast<uint16_t*>(memory.output);
  if (output != nullptr && (!first.v || slices_.size() > 1)) {
    fail("the attention output needs v, and one slice at a time");
  }
  const bool fuses = plan_ && !plan_->sampled && std::ssize(plan_->heads) == first.heads();
  if (output != nullptr && !fuses) {
    KernelCall call = call_for(first, memory);
    call.output = output;
    add_mask(first, memory.scratch, call);
    queue(launcher, call);
  }
  if (!plan_) return;
  for (const AttentionInput& slice : slices_) {
    KernelCall call = call_for(slice, memory);
    if (fuses) call.output = output;
    add_profile(slice, memory, call);
    add_mask(slice, memory.scratch, call);
    if (call.queries.count > 0 && call.heads.count > 0) queue(launcher, call);
  }
}

Profile Job::finish(std::span<float> results) const {
  if (!plan_ || std::ssize(results) != result_floats()) fail("these are not the job's results");
  RowStatistics statistics(*plan_);
  const std::shared_ptr<std::byte> unowned(std::shared_ptr<void>(),
                                           std::as_writable_bytes(results).data());
  statistics.values = Tensor(DType::kFloat32, statistics.values.shape(), unowned);
  const std::span<const float> key_mass = results.subspan(value_floats());
  std::copy(key_mass.begin(), key_mass.end(), statistics.key_mass.values<double>().begin());
  for (int64_t head = 0; bool& is_spoiled : statistics.non_finite.values<bool>()) {
    is_spoiled = !all_finite(key_mass.subspan(head++ * plan_->keys, plan_->keys));
  }
  return summarize(*plan_, statistics);
}

}  // namespace headscope::cuda
