// A GPU's threads, as fibers on the CPU. It is made to show what would be a race on the real thing:
// - a warp runs as far ahead of the others as the barriers allow, the first or the last in turn;
// - a copy spoils its destination with NaN at once, and arrives only when it is waited for;
// - shared memory has its exact size and starts as NaN.
// A collective that not all lanes reach, or a misaligned address, ends the program.
#pragma once

#include <array>
#include <cstdint>
#include <functional>

#include "headscope/tensor.h"

namespace headscope::emulator {

struct Extent {
  Extent(unsigned across, unsigned down, unsigned deep) : x(across), y(down), z(deep) {}

  unsigned x;
  unsigned y;
  unsigned z;
};

const char* launch(Extent blocks, int threads, int shared_bytes,
                   const std::function<void()>& kernel);

/// What has been done so far. The tests and the benchmark read and reset it.
struct Counters {
  int64_t launches = 0;
  int64_t products = 0;  ///< A warp's instructions on the tensor cores.
  int64_t unpacked = 0;  ///< 16-bit values that threads have read for themselves.
  bool is_dry = false;   ///< Kernels are counted, and not run.
};

int thread_index();
Extent block_index();
void* shared_memory();
void sync_block();
void copy_async(void* shared, const void* global);
void wait_for_copies();

enum class Collective { kShuffle, kLoad, kLoadTransposed, kMultiply };

/// What one lane brings to a collective, and takes from it.
struct Exchange {
  Collective kind = Collective::kShuffle;
  const uint16_t* row = nullptr;
  int lane_mask = 0;
  DType dtype = DType::kBFloat16;
  std::array<uint32_t, 4> a{};
  std::array<uint32_t, 2> b{};
  std::array<float, 4> c{};
};

using Warp = std::array<Exchange, 32>;

/// Waits for the whole warp; the last lane to come performs the instruction for all.
Exchange collective(const Exchange& own, void (*perform)(Warp&));

void require(bool condition, const char* rule);

// The instructions, in instructions.cpp.

uint32_t shuffle_xor(uint32_t value, int lane_mask);
std::array<uint32_t, 4> load_matrices(const uint16_t* row, bool transposed);
std::array<float, 4> multiply_add(DType dtype, const std::array<uint32_t, 4>& a,
                                  const std::array<uint32_t, 2>& b, const std::array<float, 4>& c);
uint16_t round_to(DType dtype, float value);
float widen(DType dtype, uint16_t bits);

}  // namespace headscope::emulator

extern "C" __attribute__((visibility("default"))) headscope::emulator::Counters headscope_counters;
