#include "kernels/cpu/pairs.h"

#if HEADSCOPE_HAS_PAIR_UNITS
#include <cpuid.h>
#ifdef __linux__
#include <sys/syscall.h>
#include <unistd.h>
#endif
#endif

namespace headscope::cpu {
namespace {

bool has_avx512_pairs() {
#if HEADSCOPE_HAS_PAIR_UNITS
  return __builtin_cpu_supports("avx512bf16");
#else
  return false;
#endif
}

bool has_amx_pairs() {
#if HEADSCOPE_HAS_PAIR_UNITS && defined(__linux__)
  constexpr unsigned kAmxBFloat16 = 1U << 22;
  unsigned unused = 0;
  unsigned features = 0;
  __get_cpuid_count(7, 0, &unused, &unused, &unused, &features);
  // Linux lets a process use the tile registers only after it has asked.
  constexpr int kRequestPermission = 0x1023;
  constexpr int kTileData = 18;
  return (features & kAmxBFloat16) != 0 &&
         syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
#else
  return false;
#endif
}

PairUnit fastest_unit() {
  if (has_amx_pairs()) return PairUnit::kAmx;
#if HEADSCOPE_HAS_PAIR_UNITS
  // AVX512-BF16 has twice the rate of fp32 on AMD's processors, and half of it on Intel's.
  if (has_avx512_pairs() && __builtin_cpu_is("amd")) return PairUnit::kAvx512;
#endif
  return PairUnit::kNone;
}

}  // namespace

bool is_supported(PairUnit unit) {
  if (unit == PairUnit::kAmx) return has_amx_pairs();
  return unit != PairUnit::kAvx512 || has_avx512_pairs();
}

PairUnit& pair_unit() {
  static PairUnit unit = fastest_unit();
  return unit;
}

}  // namespace headscope::cpu
