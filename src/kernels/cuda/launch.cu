// The cuda engine from the top: it chooses the kernels for a call, and queues them on one stream.
//
// No kernel stores the attention map. Each *pass* computes the scores that it needs on the tensor
// cores, a tile at a time (tiles.cuh), and keeps only sums:
//
// 1. With a mask, mask_passes.cuh finds which of its tiles can be skipped or applied quickly.
// 2. `RowPass` takes each query through all keys, for its output, its statistics, and the total of
//    its softmax.
// 3. `KeyMassPass` takes each key through all queries, for the key map. That needs every total, so
//    the scores are computed a second time.
// 4. `KeySetPass` scores only the keys of the sink and the probes.
// 5. summary_passes.cuh averages the queries' statistics over each head, and writes the maps.
//
// For the output alone it stops after the second.
#include <algorithm>

#include "kernels/cuda/mask_passes.cuh"
#include "kernels/cuda/mass_passes.cuh"
#include "kernels/cuda/row_pass.cuh"
#include "kernels/cuda/summary_passes.cuh"

namespace headscope::cuda {
namespace {

/// With fewer queries a head, as in a sample, more and smaller blocks fill the GPU better.
constexpr int kRowsForTwoBands = 512;

/// Two blocks of this size, with the 1 kB that the driver adds to each, fit the 100 kB of a
/// multiprocessor of capability 8.6, 8.9 or 12.0. It is also what a kernel gets without asking.
constexpr int kMostSharedBytes = 48 * 1024;

unsigned blocks_for(int64_t count, int per_block) {
  return static_cast<unsigned>((count + per_block - 1) / per_block);
}

/// Queues a call's kernels, up to the first that fails.
class Queue {
 public:
  explicit Queue(const KernelCall& call) : call_(call), fault_(select_device(call.device)) {}

  [[nodiscard]] const char* fault() const { return fault_; }

  template <typename Kernel>
  void for_each_head(unsigned blocks) {
    add<Kernel>(Extent(blocks, call_.heads.count, call_.batch));
  }

  template <typename Kernel>
  void for_each_mask(unsigned blocks) {
    add<Kernel>(Extent(blocks, call_.mask.heads, call_.mask.batches));
  }

  template <typename Kernel>
  void over(int tokens) {
    for_each_head<Kernel>(blocks_for(tokens, Kernel::kBlockTokens));
  }

 private:
  template <typename Kernel>
  void add(Extent blocks) {
    static_assert(Kernel::kSharedBytes <= kMostSharedBytes);
    if (fault_ == nullptr) fault_ = launch<Kernel>(blocks, call_);
  }

  const KernelCall& call_;
  const char* fault_;
};

void prepare_mask(const Mask& mask, Queue& queue) {
  queue.for_each_head<LengthPass>(LengthPass::kBlocks);
  queue.for_each_mask<MaskRowPass>(blocks_for(mask.rows, kWarps));
  queue.for_each_mask<MaskTablePass>(1);
  queue.for_each_mask<MaskTilePass>(blocks_for(int64_t{mask.row_tiles} * mask.key_tiles, kWarps));
}

template <DType kType, int kDim, bool kIsMasked>
void attend(const KernelCall& call, Queue& queue) {
  const int rows = call.queries.count;
  if (call.output != nullptr) {
    queue.over<RowPass<kType, kDim, kIsMasked, 1, true>>(rows);
  } else if (rows < kRowsForTwoBands) {
    queue.over<RowPass<kType, kDim, kIsMasked, 1, false>>(rows);
  } else {
    queue.over<RowPass<kType, kDim, kIsMasked, 2, false>>(rows);
  }
  if (call.statistics.values == nullptr) return;
  queue.over<KeyMassPass<kType, kDim, kIsMasked>>(call.keys);
  queue.over<KeySetPass<kType, kDim>>(rows);
}

template <DType kType, int kDim>
void attend_at_size(const KernelCall& call, Queue& queue) {
  if (call.mask.row_maxima == nullptr) return attend<kType, kDim, false>(call, queue);
  prepare_mask(call.mask, queue);
  attend<kType, kDim, true>(call, queue);
}

template <DType kType>
void attend_in_type(const KernelCall& call, Queue& queue) {
  if (call.head_size == 64) return attend_at_size<kType, 64>(call, queue);
  attend_at_size<kType, 128>(call, queue);
}

const char* launch_kernels(const KernelCall& call) {
  Queue queue(call);
  if (call.queries.count > 0 && call.dtype == DType::kBFloat16) {
    attend_in_type<DType::kBFloat16>(call, queue);
  } else if (call.queries.count > 0) {
    attend_in_type<DType::kFloat16>(call, queue);
  }
  if (const Summary& summary = call.summary; summary.out != nullptr) {
    queue.for_each_head<SummaryPass>(summary.columns);
    queue.for_each_head<MapPass>(blocks_for(std::max(call.keys, summary.queries), kBlockThreads));
  }
  return queue.fault();
}

}  // namespace
}  // namespace headscope::cuda

const char* headscope_launch_kernels(const headscope::cuda::KernelCall* call) {
  return headscope::cuda::launch_kernels(*call);
}
