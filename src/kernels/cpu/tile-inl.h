// The cpu engine's matrix product, which is nine tenths of its work: keys times queries, and values
// times probabilities.
//
// A *register tile* is the part of the result that stays in vector registers while the whole inner
// axis is summed: 4 or 8 rows by 3 vectors of queries. Each step loads those 3 vectors and one
// scalar for each row, and does a multiply-add for every pair. With 4 rows that is 12 multiply-adds
// for 7 loads, so arithmetic sets the pace and memory does not.
//
// This is compiled once for each instruction set, hence Highway's toggled include guard.
#if defined(HEADSCOPE_TILE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef HEADSCOPE_TILE_INL_H
#undef HEADSCOPE_TILE_INL_H
#else
#define HEADSCOPE_TILE_INL_H
#endif

#include "kernels/cpu/block.h"
#include "kernels/cpu/prefetch.h"
#include "kernels/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace headscope::cpu::HWY_NAMESPACE {

// With 16 registers, 4 x 3 sums, 3 query vectors and a broadcast use them all. With 32 there is
// room for 8 rows.
inline constexpr int64_t kTileRows = kHasManyRegisters ? 8 : 4;
inline constexpr int64_t kPanelVectors = 3;
inline constexpr int64_t kPanelWidth = kPanelVectors * kLanes;

/// Vector `part` of entry `index` in a panel buffer.
HWY_INLINE Vec load(const float* buffer, int64_t index, int64_t part) {
  return hn::Load(kFloats, buffer + index * kPanelWidth + part * kLanes);
}

HWY_INLINE void store(Vec value, float* buffer, int64_t index, int64_t part) {
  hn::Store(value, kFloats, buffer + index * kPanelWidth + part * kLanes);
}

/// Asks for some entries of a panel buffer. The probabilities of a block outgrow L2, and asking
/// ahead gains a few percent where L3 is shared with other work.
template <int64_t Entries>
HWY_INLINE void prefetch(const float* buffer) {
  constexpr int64_t kFloatsPerLine = 16;
  for (int64_t offset = 0; offset < Entries * kPanelWidth; offset += kFloatsPerLine) {
    hwy::Prefetch(buffer + offset);
  }
}

/// numerator / denominator, or 0 where the denominator is 0.
HWY_INLINE Vec ratio_or_zero(Vec numerator, Vec denominator) {
  return hn::IfThenZeroElse(hn::Eq(denominator, zero()), hn::Div(numerator, denominator));
}

/// score - maximum, raised to -127 if below: exp2 gives exactly 0 there, and 0 * -127 is not NaN.
HWY_INLINE Vec exponent_of(Vec score, Vec row_max) {
  return hn::Max(hn::Sub(score, row_max), splat(-127.0F));
}

HWY_INLINE void add_key_bias(const float* bias, int64_t keys, float* scores) {
  for (int64_t key = 0; key < keys; ++key) {
    const Vec value = splat(bias[key]);
    for (int64_t part = 0; part < kPanelVectors; ++part) {
      store(hn::Add(load(scores, key, part), value), scores, key, part);
    }
  }
}

using RegisterTile = Vec[kTileRows][kPanelVectors];

HWY_INLINE void clear_tile(RegisterTile& sums) {
  HWY_UNROLL(8)
  for (auto& row : sums) {
    HWY_UNROLL(3)
    for (Vec& sum : row) {
      sum = zero();
    }
  }
}

/// One step along the inner axis: sums[row] += scalars[i][row] * panel[i].
HWY_INLINE void add_products(const float* scalars, const float* panel, int64_t i,
                             RegisterTile& sums) {
  HWY_UNROLL(8)
  for (int64_t row = 0; row < kTileRows; ++row) {
    const Vec scalar = splat(scalars[i * kTileRows + row]);
    HWY_UNROLL(3)
    for (int64_t part = 0; part < kPanelVectors; ++part) {
      sums[row][part] = hn::MulAdd(scalar, load(panel, i, part), sums[row][part]);
    }
  }
}

HWY_INLINE void store_tile(const RegisterTile& sums, float* result) {
  HWY_UNROLL(8)
  for (int64_t row = 0; row < kTileRows; ++row) {
    HWY_UNROLL(3)
    for (int64_t part = 0; part < kPanelVectors; ++part) {
      store(sums[row][part], result, row, part);
    }
  }
}

/// result[row] = sum over i of scalars[i][row] * panel[i], for kTileRows rows. If `Accumulates`,
/// the old result is multiplied by `decay` and added.
template <bool Accumulates>
HWY_INLINE void multiply_tile(const float* HWY_RESTRICT scalars, const float* HWY_RESTRICT panel,
                              int64_t depth, const float* HWY_RESTRICT decay,
                              float* HWY_RESTRICT result) {
  RegisterTile sums;
  clear_tile(sums);
  HWY_UNROLL(4)
  for (int64_t i = 0; i < depth; ++i) {
    prefetch_to_l2(scalars + i * kTileRows + kPrefetchFloats);
    add_products(scalars, panel, i, sums);
  }
  HWY_UNROLL(8)
  for (int64_t row = 0; row < kTileRows; ++row) {
    HWY_UNROLL(3)
    for (int64_t part = 0; part < kPanelVectors; ++part) {
      Vec sum = sums[row][part];
      if constexpr (Accumulates)
        sum = hn::MulAdd(load(result, row, part), load(decay, 0, part), sum);
      store(sum, result, row, part);
    }
  }
}

}  // namespace headscope::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
