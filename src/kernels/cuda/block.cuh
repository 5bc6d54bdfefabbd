// The GPU's groups of threads, and sums and maxima across them.
//
// A *block* is 128 threads that share fast memory, and works on one head. It has four *warps* of 32
// threads, called *lanes*, which run in step and can read each other's registers. A *quad* is four
// neighbouring lanes; the tensor cores spread each row of a product over one quad.
//
// Each sum here has a fixed order, so results repeat to the bit.
#pragma once

#include <cmath>
#include <limits>

#include "kernels/cuda/kernel_call.h"
#include "kernels/cuda/warp.cuh"

namespace headscope::cuda {

inline constexpr int kLanes = 32;
inline constexpr int kWarps = kBlockThreads / kLanes;

// With MSVC, the macros and the tests of <cmath> are not usable in device code.
inline constexpr float kInfinite = std::numeric_limits<float>::infinity();
inline constexpr float kNotANumber = std::numeric_limits<float>::quiet_NaN();

HEADSCOPE_DEVICE int lane_index() {
  return thread_index() % kLanes;
}

HEADSCOPE_DEVICE int warp_index() {
  return thread_index() / kLanes;
}

HEADSCOPE_DEVICE int least(int a, int b) {
  return a < b ? a : b;
}

HEADSCOPE_DEVICE int index_at(const Indices& indices, int place) {
  return indices.listed != nullptr ? indices.listed[place] : place;
}

/// The batch row and head that a block works on.
struct HeadIndex {
  HEADSCOPE_DEVICE explicit HeadIndex(const KernelCall& call)
      : HeadIndex(call, block_index().z, block_index().y) {}

  HEADSCOPE_DEVICE HeadIndex(const KernelCall& call, unsigned batch_row, unsigned head_place)
      : batch(static_cast<int>(batch_row)),
        place(static_cast<int>(head_place)),
        head(index_at(call.heads, place)),
        flat(int64_t{batch} * call.heads.count + place) {}

  int batch;
  int place;     ///< Among the heads of the call.
  int head;      ///< Among those of the tensors.
  int64_t flat;  ///< In arrays that start [batch, heads].
};

/// Neighbouring values in global memory that one instruction loads.
template <typename T, int kCount>
struct alignas(sizeof(T) * kCount) Packet {
  HEADSCOPE_DEVICE static Packet at(const void* address) {
    return load_global(static_cast<const Packet*>(address));
  }

  std::array<T, kCount> values;
};

HEADSCOPE_DEVICE float unpack(DType dtype, uint16_t bits) {
  return dtype == DType::kFloat16 ? unpack<DType::kFloat16>(bits) : unpack<DType::kBFloat16>(bits);
}

HEADSCOPE_DEVICE float quad_sum(float value) {
  value += shuffle_xor(value, 1);
  return value + shuffle_xor(value, 2);
}

HEADSCOPE_DEVICE float quad_max(float value) {
  value = fmaxf(value, shuffle_xor(value, 1));
  return fmaxf(value, shuffle_xor(value, 2));
}

template <typename T, typename Join>
HEADSCOPE_DEVICE T across_warp(T value, Join join) {
#pragma unroll
  for (int distance = 1; distance < kLanes; distance *= 2) {
    value = join(value, shuffle_xor(value, distance));
  }
  return value;
}

template <typename T>
HEADSCOPE_DEVICE T warp_sum(T value) {
  return across_warp(value, [](T a, T b) { return a + b; });
}

HEADSCOPE_DEVICE float warp_max(float value) {
  return across_warp(value, [](float a, float b) { return fmaxf(a, b); });
}

/// The shared memory that `across_block` needs.
inline constexpr int kReductionBytes = kWarps * sizeof(float);

template <typename T, typename Join>
HEADSCOPE_DEVICE T across_block(T value, Join join) {
  T* const by_warp = static_cast<T*>(shared_memory());
  value = across_warp(value, join);
  if (lane_index() == 0) by_warp[warp_index()] = value;
  sync_block();
  value = by_warp[0];
#pragma unroll
  for (int warp = 1; warp < kWarps; ++warp) {
    value = join(value, by_warp[warp]);
  }
  sync_block();
  return value;
}

HEADSCOPE_DEVICE float block_sum(float value) {
  return across_block(value, [](float a, float b) { return a + b; });
}

HEADSCOPE_DEVICE int block_min(int value) {
  return across_block(value, [](int a, int b) { return least(a, b); });
}

}  // namespace headscope::cuda
