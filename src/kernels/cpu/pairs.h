// Bfloat16 input is multiplied as it is, where the processor has a *unit* for that. A unit takes
// *pairs*: two bfloat16 values in the place of one float, of which it sums both products in fp32.
//
// So k is paired by channels and v by keys, and both are packed in *tiles* of 16 rows by 16 pairs.
// The scores lose nothing by that. The probabilities are rounded to bfloat16 for the product with
// v, as in PyTorch and on GPUs, and a profile reads them unrounded.
#pragma once

#include <bit>
#include <cstdint>

#include "core/numbers.h"

#if defined(__x86_64__) && defined(__GNUC__)
#define HEADSCOPE_HAS_PAIR_UNITS 1
#else
#define HEADSCOPE_HAS_PAIR_UNITS 0
#endif

namespace headscope::cpu {

enum class PairUnit {
  kNone,
  kEmulated,  ///< For tests on any processor.
  kAvx512,
  kAmx,
};

/// Whether this processor and system can run it.
[[nodiscard]] bool is_supported(PairUnit unit);

/// The unit in use with AVX-512, which starts as the fastest. Tests set it.
[[nodiscard]] PairUnit& pair_unit();

inline constexpr int64_t kPairTileRows = 16;
inline constexpr int64_t kPairTileDepth = 16;
inline constexpr int64_t kPairTileSize = kPairTileRows * kPairTileDepth;

/// The pairs that hold so many values, in whole tiles.
[[nodiscard]] inline int64_t pair_depth(int64_t values) {
  return round_up(values, 2 * kPairTileDepth) / 2;
}

/// In a matrix that is [rows / 16][depth / 16][16 rows][16 pairs].
[[nodiscard]] inline int64_t pair_place(int64_t row, int64_t pair, int64_t depth) {
  const int64_t tile = row / kPairTileRows * (depth / kPairTileDepth) + pair / kPairTileDepth;
  return tile * kPairTileSize + row % kPairTileRows * kPairTileDepth + pair % kPairTileDepth;
}

/// Both floats must be bfloat16 values.
[[nodiscard]] inline float pair_of(float first, float second) {
  return std::bit_cast<float>(std::bit_cast<uint32_t>(first) >> 16 |
                              std::bit_cast<uint32_t>(second));
}

}  // namespace headscope::cpu
