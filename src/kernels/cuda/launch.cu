// Chooses the kernels for a call and queues them.
#include "kernels/cuda/mass_passes.cuh"
#include "kernels/cuda/row_pass.cuh"

namespace headscope::cuda {
namespace {

/// With fewer queries a head, as in a sample, more and smaller blocks fill the GPU better.
constexpr int kRowsForTwoBands = 512;

unsigned blocks_for(int count, int per_block) {
  return (count + per_block - 1) / per_block;
}

template <typename Kernel>
const char* launch_over(int tokens, const KernelCall& call) {
  const Extent blocks(blocks_for(tokens, Kernel::kBlockTokens), call.heads.count, call.batch);
  return launch<Kernel>(blocks, Kernel::shared_bytes(call.mask.peaks != nullptr), call);
}

template <DType kType, int kDim>
const char* launch_row_pass(const KernelCall& call) {
  const int rows = call.queries.count;
  if (call.output != nullptr) return launch_over<RowPass<kType, kDim, 1, true>>(rows, call);
  if (rows < kRowsForTwoBands) return launch_over<RowPass<kType, kDim, 1, false>>(rows, call);
  return launch_over<RowPass<kType, kDim, 2, false>>(rows, call);
}

template <DType kType, int kDim>
const char* launch_passes(const KernelCall& call) {
  if (const Mask& mask = call.mask; mask.peaks != nullptr) {
    const Extent blocks(blocks_for(mask.rows, kWarps), mask.heads, mask.batches);
    if (const char* fault = launch<MaskPeakPass>(blocks, 0, call)) return fault;
  }
  if (const char* fault = launch_row_pass<kType, kDim>(call)) return fault;
  if (call.statistics.values == nullptr) return nullptr;
  if (const char* fault = launch_over<KeyMassPass<kType, kDim>>(call.keys, call)) return fault;
  return launch_over<KeySetPass<kType, kDim>>(call.queries.count, call);
}

template <DType kType>
const char* launch_for_size(const KernelCall& call) {
  return call.head_size == 64 ? launch_passes<kType, 64>(call) : launch_passes<kType, 128>(call);
}

}  // namespace
}  // namespace headscope::cuda

const char* headscope_launch_kernels(const headscope::cuda::KernelCall* call) {
  using headscope::DType;
  using headscope::cuda::launch_for_size;
  return call->dtype == DType::kBFloat16 ? launch_for_size<DType::kBFloat16>(*call)
                                         : launch_for_size<DType::kFloat16>(*call);
}
