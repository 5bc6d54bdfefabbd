// The CPU's twin of src/kernels/cuda/warp.cuh, which it hides on the include path, so that the
// kernels' own source runs without a GPU. See emulator.h.
#pragma once

#include <array>
#include <bit>
#include <cfloat>
#include <cmath>
#include <cstdint>

#include "emulator.h"
#include "kernels/cuda/kernel_call.h"

#define HEADSCOPE_DEVICE inline

namespace headscope::cuda {

using emulator::block_index;
using emulator::copy_async;
using emulator::Extent;
using emulator::shared_memory;
using emulator::sync_block;
using emulator::thread_index;
using emulator::wait_for_copies;

template <typename T>
T shuffle_xor(T value, int lane_mask) {
  return std::bit_cast<T>(emulator::shuffle_xor(std::bit_cast<uint32_t>(value), lane_mask));
}

inline uint32_t bits_of(float value) {
  return std::bit_cast<uint32_t>(value);
}

template <typename T>
T opaque(T value) {
  return value;
}

template <typename T>
T load_global(const T* address) {
  emulator::require(reinterpret_cast<uintptr_t>(address) % sizeof(T) == 0,
                    "a load must be aligned to its size");
  return *address;
}

template <bool kTransposed>
std::array<uint32_t, 4> load_matrices(const uint16_t* row) {
  return emulator::load_matrices(row, kTransposed);
}

template <DType kType>
void multiply_add(const std::array<uint32_t, 4>& a, uint32_t b0, uint32_t b1, float* upper,
                  float* lower) {
  const std::array<float, 4> d =
      emulator::multiply_add(kType, a, {b0, b1}, {upper[0], upper[1], lower[0], lower[1]});
  upper[0] = d[0];
  upper[1] = d[1];
  lower[0] = d[2];
  lower[1] = d[3];
}

template <DType kType>
uint32_t pack(float first, float second) {
  return emulator::round_to(kType, first) | uint32_t{emulator::round_to(kType, second)} << 16;
}

template <DType kType>
float unpack(uint16_t bits) {
  ++headscope_counters.unpacked;
  return emulator::widen(kType, bits);
}

inline float flushed(float x) {
  return std::abs(x) < FLT_MIN ? 0 : x;
}

inline float fast_exp2(float x) {
  return flushed(std::exp2(x));
}

inline float fast_sqrt(float x) {
  return std::sqrt(flushed(x));
}

inline float fast_inverse(float x) {
  return flushed(1 / flushed(x));
}

inline const char* select_device(int /*device*/) {
  return nullptr;
}

template <typename Kernel>
const char* launch(Extent blocks, const KernelCall& call) {
  return emulator::launch(blocks, kBlockThreads, Kernel::kSharedBytes, [&] { Kernel::run(call); });
}

}  // namespace headscope::cuda
