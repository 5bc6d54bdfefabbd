// All that the kernels use of the GPU. tests/gpu has a twin of this header for the CPU.
//
// Fragments are laid out as the PTX manual gives for mma.m16n8k16 and ldmatrix. Of an 8 x 8 matrix,
// a lane holds row lane / 4, columns 2 * (lane % 4) and the next, as the halves of one register.
#pragma once

#include <cuda_runtime.h>

#include <array>
#include <cstdint>

#include "kernels/cuda/kernel_call.h"

#define HEADSCOPE_DEVICE __device__ __forceinline__

namespace headscope::cuda {

using Extent = ::dim3;

HEADSCOPE_DEVICE int thread_index() {
  return static_cast<int>(threadIdx.x);
}

HEADSCOPE_DEVICE Extent block_index() {
  return blockIdx;
}

HEADSCOPE_DEVICE void* shared_memory() {
  extern __shared__ __align__(16) unsigned char bytes[];
  return bytes;
}

HEADSCOPE_DEVICE void sync_block() {
  __syncthreads();
}

template <typename T>
HEADSCOPE_DEVICE T shuffle_xor(T value, int lane_mask) {
  return __shfl_xor_sync(0xFFFFFFFF, value, lane_mask);
}

HEADSCOPE_DEVICE uint32_t bits_of(float value) {
  return __float_as_uint(value);
}

/// Hides where a value comes from. The compiler then neither spreads its terms over each of its
/// uses, nor moves those out of a loop and into registers that a rare branch alone would read.
template <typename T>
HEADSCOPE_DEVICE T opaque(T value) {
  if constexpr (sizeof(T) == 8) {
    asm volatile("" : "+l"(value));
  } else {
    asm volatile("" : "+r"(value));
  }
  return value;
}

/// The compiler cannot tell the memory of a pointer that it has loaded.
template <typename T>
HEADSCOPE_DEVICE T load_global(const T* address) {
  __builtin_assume(__isGlobal(address));
  return *address;
}

HEADSCOPE_DEVICE uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

/// Starts a copy of 16 bytes.
HEADSCOPE_DEVICE void copy_async(void* shared, const void* global) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;"
               :
               : "r"(shared_address(shared)), "l"(global)
               : "memory");
}

/// Waits for this thread's copies. Other threads see them after a barrier.
HEADSCOPE_DEVICE void wait_for_copies() {
  asm volatile("cp.async.wait_all;" ::: "memory");
}

/// Four 8 x 8 matrices. Lane 8 * i + j names row j of matrix i.
template <bool kTransposed>
HEADSCOPE_DEVICE std::array<uint32_t, 4> load_matrices(const uint16_t* row) {
  std::array<uint32_t, 4> m;
  if constexpr (kTransposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3])
                 : "r"(shared_address(row))
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3])
                 : "r"(shared_address(row))
                 : "memory");
  }
  return m;
}

/// C (16 x 8, fp32) += A (16 x 16) B (16 x 8). A lane has two values of an upper row of C, and two
/// of the row 8 below.
template <DType kType>
HEADSCOPE_DEVICE void multiply_add(const std::array<uint32_t, 4>& a, uint32_t b0, uint32_t b1,
                                   float* upper, float* lower) {
  if constexpr (kType == DType::kBFloat16) {
    asm volatile(
        "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(upper[0]), "+f"(upper[1]), "+f"(lower[0]), "+f"(lower[1])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
  } else {
    asm volatile(
        "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(upper[0]), "+f"(upper[1]), "+f"(lower[0]), "+f"(lower[1])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
  }
}

/// Rounds two values into one register, `first` in the lower half.
template <DType kType>
HEADSCOPE_DEVICE uint32_t pack(float first, float second) {
  uint32_t pair;
  if constexpr (kType == DType::kBFloat16) {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  } else {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  }
  return pair;
}

template <DType kType>
HEADSCOPE_DEVICE float unpack(uint16_t bits) {
  if constexpr (kType == DType::kBFloat16) return __uint_as_float(uint32_t{bits} << 16);
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

// Good to about 2^-22, and denormals count as zero.

HEADSCOPE_DEVICE float fast_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

HEADSCOPE_DEVICE float fast_sqrt(float x) {
  asm("sqrt.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

HEADSCOPE_DEVICE float fast_inverse(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

/// The bounds keep the registers of two blocks within a multiprocessor's.
template <typename Kernel>
__global__ void __launch_bounds__(kBlockThreads, 2) entry(const KernelCall call) {
  Kernel::run(call);
}

// Both return null, or the reason why they failed.

inline const char* select_device(int device) {
  const cudaError_t status = cudaSetDevice(device);
  cudaGetLastError();  // Clears it, so that no later launch is blamed.
  return status == cudaSuccess ? nullptr : cudaGetErrorString(status);
}

template <typename Kernel>
const char* launch(Extent blocks, const KernelCall& call) {
  const auto stream = static_cast<cudaStream_t>(call.stream);
  entry<Kernel><<<blocks, kBlockThreads, Kernel::kSharedBytes, stream>>>(call);
  const cudaError_t status = cudaGetLastError();
  return status == cudaSuccess ? nullptr : cudaGetErrorString(status);
}

}  // namespace headscope::cuda
