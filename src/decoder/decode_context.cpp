#include "decoder/decode_context.h"

#include <utility>

#include "core/pages.h"
#include "kernels/cpu/denormals.h"

namespace headscope::decoding {
namespace {

constexpr int64_t kWidestPanel = 64;

int64_t stride_for(int64_t width) {
  return round_up(width, kWidestPanel) + neighborhood::kMaxLanes;
}

}  // namespace

float* DecodeContext::Scratch::floats(int64_t count) {
  return std::exchange(next_, next_ + round_up(count, neighborhood::kMaxLanes));
}

Rows DecodeContext::Scratch::rows(int64_t count, int64_t width) {
  return {floats(floats_for(count, width)), stride_for(width)};
}

int64_t DecodeContext::Scratch::floats_for(int64_t count, int64_t width) {
  return count * stride_for(width);
}

DecodeContext::DecodeContext(const Execution& execution, std::optional<double> total_operations)
    : progress_(execution.progress),
      threads_(resolve_thread_count(execution.threads)),
      total_operations_(total_operations.value_or(0)) {
  if (total_operations) team_.emplace(threads_);
}

Buffer DecodeContext::allocate(int64_t floats) {
  constexpr int64_t kPage = 4096;
  const int64_t bytes = round_up(std::max<int64_t>(floats, 1) * 4, kPage);
  const Tensor memory = rehearses() ? Tensor() : paged_zeros(DType::kFloat32, {bytes / 4});
  bytes_ += bytes;
  peak_bytes_ = std::max(peak_bytes_, bytes_);
  return {reinterpret_cast<float*>(memory.data()),
          [this, bytes, memory](float*) { bytes_ -= bytes; }};
}

void DecodeContext::run(int64_t tasks, int64_t scratch_floats, double operations,
                        const Task& task) {
  if (scratch_floats > scratch_floats_) {
    scratch_floats_ = round_up(scratch_floats, neighborhood::kMaxLanes);
    scratch_.reset();
    scratch_ = allocate(threads_ * scratch_floats_);
  }
  if (team_) {
    team_->run(tasks, [&](int64_t index, int worker) {
      if (worker == 0 && progress_) {
        const double share = static_cast<double>(index) / static_cast<double>(tasks);
        progress_((operations_ + share * operations) / total_operations_);
      }
      [[maybe_unused]] const cpu::FlushDenormals flush;
      task(index, Scratch(scratch_.get() + worker * scratch_floats_));
    });
  }
  operations_ += operations;
}

}  // namespace headscope::decoding
