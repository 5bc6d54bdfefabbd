// The register tiles of neighborhood attention: some rows of queries against one row of keys.
#if defined(HEADSCOPE_STENCIL_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef HEADSCOPE_STENCIL_INL_H
#undef HEADSCOPE_STENCIL_INL_H
#else
#define HEADSCOPE_STENCIL_INL_H
#endif

#include <type_traits>

#include "kernels/cpu/denormals.h"
#include "kernels/cpu/vectors-inl.h"
#include "kernels/volume/kernels.h"

HWY_BEFORE_NAMESPACE();
namespace headscope::volume::HWY_NAMESPACE {

using namespace cpu::HWY_NAMESPACE;

inline constexpr int kGroupRows = kHasManyRegisters ? 4 : 3;
inline constexpr int kGroupOffsets = kHasManyRegisters ? 6 : 4;
static_assert(kGroupRows <= kMaxGroupRows && kLanes <= kMaxLanes);

/// Raises an exponent to where exp2 gives exactly 0, and keeps a NaN.
HWY_INLINE Vec floored(Vec exponent) {
  return hn::IfThenElse(hn::Lt(exponent, splat(-127.0F)), splat(-127.0F), exponent);
}

HWY_INLINE Vec highest_of(std::span<const float> vectors) {
  Vec even = hn::Load(kFloats, vectors.data());
  Vec odd = hn::Load(kFloats, &vectors[vectors.size() - kLanes]);
  for (size_t i = 0; i + kLanes < vectors.size(); i += 2 * kLanes) {
    even = hn::Max(even, hn::Load(kFloats, &vectors[i]));
    odd = hn::Max(odd, hn::Load(kFloats, &vectors[i + kLanes]));
  }
  return hn::Max(even, odd);
}

/// Calls `run` with a count from 1 to `Most` as a constant.
template <int Most, typename Run>
HWY_INLINE void with_constant(int64_t count, Run run) {
  if constexpr (Most > 1) {
    if (count < Most) return with_constant<Most - 1>(count, run);
  }
  run(std::integral_constant<int, Most>());
}

struct Stencil {
  float* states;  ///< Each row's q and then its output, [channels, lanes].
  int64_t state_stride;
  float* scores;  ///< Each row's [offsets, lanes].
  int64_t score_stride;
  const float* tokens;  ///< Keys or values, at the first offset.
  int64_t channel_stride;
  int64_t channels;
  int64_t offsets;
};

template <int Rows, int Offsets>
HWY_NOINLINE void score_tile(const Stencil& stencil, int64_t first_offset) {
  Vec sums[Rows][Offsets];
  HWY_UNROLL(8)
  for (auto& row : sums) {
    HWY_UNROLL(8)
    for (Vec& sum : row) {
      sum = zero();
    }
  }
  const float* keys = stencil.tokens + first_offset;
  const float* q = stencil.states;
  const int64_t next_row = stencil.channels * stencil.channel_stride;
  for (int64_t channel = 0; channel < stencil.channels; ++channel) {
    hwy::Prefetch(keys + next_row + first_offset * 2);
    hwy::Prefetch(keys + next_row + kLanes + Offsets);
    Vec queries[Rows];
    HWY_UNROLL(8)
    for (int row = 0; row < Rows; ++row) {
      queries[row] = hn::Load(kFloats, q + row * stencil.state_stride);
    }
    HWY_UNROLL(8)
    for (int offset = 0; offset < Offsets; ++offset) {
      const Vec key = in_register(hn::LoadU(kFloats, keys + offset));
      HWY_UNROLL(8)
      for (int row = 0; row < Rows; ++row) {
        sums[row][offset] = hn::MulAdd(queries[row], key, sums[row][offset]);
      }
    }
    keys += stencil.channel_stride;
    q += kLanes;
  }
  float* const scores = stencil.scores + first_offset * kLanes;
  const int64_t score_stride = stencil.score_stride;
  HWY_UNROLL(8)
  for (int row = 0; row < Rows; ++row) {
    HWY_UNROLL(8)
    for (int offset = 0; offset < Offsets; ++offset) {
      hn::Store(sums[row][offset], kFloats, scores + row * score_stride + offset * kLanes);
    }
  }
}

template <int Rows>
HWY_NOINLINE void mix_tiles(const Stencil stencil) {
  const int64_t next_row = stencil.channels * stencil.channel_stride;
  for (int64_t first = 0; first < stencil.channels; first += kChannelGroup) {
    float* const output = stencil.states + (stencil.channels + first) * kLanes;
    const float* const values = stencil.tokens + first * stencil.channel_stride;
    Vec sums[Rows][kChannelGroup];
    HWY_UNROLL(8)
    for (int channel = 0; channel < kChannelGroup; ++channel) {
      const float* ahead = values + next_row + channel * stencil.channel_stride;
      hwy::Prefetch(ahead);
      hwy::Prefetch(ahead + kLanes);
      hwy::Prefetch(ahead + kLanes + stencil.offsets - 2);
      HWY_UNROLL(8)
      for (int row = 0; row < Rows; ++row) {
        sums[row][channel] =
            hn::Load(kFloats, output + row * stencil.state_stride + channel * kLanes);
      }
    }
    for (int64_t offset = 0; offset < stencil.offsets; ++offset) {
      Vec weights[Rows];
      HWY_UNROLL(8)
      for (int row = 0; row < Rows; ++row) {
        weights[row] =
            hn::Load(kFloats, stencil.scores + row * stencil.score_stride + offset * kLanes);
      }
      HWY_UNROLL(8)
      for (int channel = 0; channel < kChannelGroup; ++channel) {
        const Vec value =
            in_register(hn::LoadU(kFloats, values + channel * stencil.channel_stride + offset));
        HWY_UNROLL(8)
        for (int row = 0; row < Rows; ++row) {
          sums[row][channel] = hn::MulAdd(weights[row], value, sums[row][channel]);
        }
      }
    }
    HWY_UNROLL(8)
    for (int row = 0; row < Rows; ++row) {
      HWY_UNROLL(8)
      for (int channel = 0; channel < kChannelGroup; ++channel) {
        hn::Store(sums[row][channel], kFloats,
                  output + row * stencil.state_stride + channel * kLanes);
      }
    }
  }
}

void score_rows(int64_t rows, const Stencil& stencil) {
  int64_t parts = ceil_div(stencil.offsets, kGroupOffsets);
  for (int64_t first = 0; first < stencil.offsets; --parts) {
    const int64_t count = ceil_div(stencil.offsets - first, parts);
    with_constant<kGroupRows>(rows, [&](auto row_count) {
      with_constant<kGroupOffsets>(count, [&](auto offset_count) {
        score_tile<decltype(row_count)::value, decltype(offset_count)::value>(stencil, first);
      });
    });
    first += count;
  }
}

void mix_rows(int64_t rows, const Stencil& stencil) {
  with_constant<kGroupRows>(rows, [&](auto count) { mix_tiles<decltype(count)::value>(stencil); });
}

}  // namespace headscope::volume::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
