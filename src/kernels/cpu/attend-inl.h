// The pass over the keys: scores, an online softmax and the output, one chunk at a time.
#if defined(HEADSCOPE_ATTEND_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef HEADSCOPE_ATTEND_INL_H
#undef HEADSCOPE_ATTEND_INL_H
#else
#define HEADSCOPE_ATTEND_INL_H
#endif

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/numbers.h"
#include "kernels/cpu/block.h"
#include "kernels/cpu/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace headscope::cpu::HWY_NAMESPACE {

/// score - peak, raised to -127 if below: exp2 gives exactly 0 there, and 0 * -127 is not NaN.
HWY_INLINE Vec exponent_of(Vec score, Vec peak) {
  return hn::Max(hn::Sub(score, peak), splat(-127.0F));
}

/// The keys that one round of the loop works on.
struct Chunk {
  int64_t index;
  int64_t first_key;
  int64_t keys;
};

HWY_NOINLINE void score_chunk(const Block& block, const Chunk& chunk, const Panel& panel,
                              float* scores) {
  for (int64_t key = 0; key < chunk.keys; key += kTileRows) {
    prefetch<kTileRows>(scores + (key + kTileRows) * kPanelWidth);
    multiply_tile<false>(block.packed.k + (chunk.first_key + key) * block.head_size, panel.q,
                         block.head_size, nullptr, scores + key * kPanelWidth);
  }
}

HWY_INLINE void add_key_bias(const float* bias, int64_t keys, float* scores) {
  for (int64_t key = 0; key < keys; ++key) {
    const Vec value = splat(bias[key]);
    for (int64_t part = 0; part < kPanelVectors; ++part) {
      store(hn::Add(load(scores, key, part), value), scores, key, part);
    }
  }
}

HWY_NOINLINE void add_query_bias(const Block& block, const Chunk& chunk, const Panel& panel,
                                 float* scores) {
  HWY_ALIGN float bias[kChunkKeys];
  const std::span<float> row(bias, chunk.keys);
  for (int64_t lane = 0; lane < std::ssize(panel.queries); ++lane) {
    block.query_mask->read(block.batch, block.head, panel.queries[lane], chunk.first_key, row);
    const float peak = panel.mask_peak[lane];
    for (int64_t key = 0; key < chunk.keys; ++key) {
      scores[key * kPanelWidth + lane] += (bias[key] - peak) * kLog2E;
    }
  }
}

/// Replaces the scores by their powers. `decay` becomes the factor by which the new peak shrinks
/// all that was summed before.
HWY_NOINLINE void exponentiate_chunk(const Chunk& chunk, const Panel& panel,
                                     float* HWY_RESTRICT scores, float* HWY_RESTRICT decay) {
  const int64_t keys = chunk.keys;
  Vec old_peak[kPanelVectors];
  Vec peak[kPanelVectors];
  for (int64_t part = 0; part < kPanelVectors; ++part) {
    // A finite start keeps score - peak defined while every key so far is masked.
    old_peak[part] = chunk.index == 0 ? splat(std::numeric_limits<float>::lowest())
                                      : load(panel.chunk_peak, chunk.index - 1, part);
    peak[part] = old_peak[part];
  }
  for (int64_t key = 0; key < keys; ++key) {
    for (int64_t part = 0; part < kPanelVectors; ++part) {
      peak[part] = hn::Max(peak[part], load(scores, key, part));
    }
  }

  for (int64_t part = 0; part < kPanelVectors; ++part) {
    Vec sum = zero();
    Vec moment = zero();
    for (int64_t key = 0; key < keys; ++key) {
      const Vec exponent = exponent_of(load(scores, key, part), peak[part]);
      const Vec power = exp2(exponent);
      store(power, scores, key, part);
      sum = hn::Add(sum, power);
      moment = hn::MulAdd(power, exponent, moment);
    }
    store(peak[part], panel.chunk_peak, chunk.index, part);
    store(sum, panel.chunk_sum, chunk.index, part);
    store(moment, panel.chunk_moment, chunk.index, part);
    store(exp2(exponent_of(old_peak[part], peak[part])), decay, 0, part);
  }
}

HWY_NOINLINE void mix_values(const Block& block, const Chunk& chunk, const Panel& panel,
                             const float* powers, const float* decay) {
  const float* values = block.packed.v + chunk.first_key * block.padded_value_size;
  for (int64_t channel = 0; channel < block.padded_value_size; channel += kTileRows) {
    multiply_tile<true>(values + channel * kChunkKeys, powers, chunk.keys, decay,
                        panel.output + channel * kPanelWidth);
  }
}

/// Brings the chunks' sums to the final peak. Lanes without a query get no weight.
HWY_INLINE void combine_chunks(const Panel& panel, int64_t chunks) {
  for (int64_t part = 0; part < kPanelVectors; ++part) {
    const Vec peak = load(panel.chunk_peak, chunks - 1, part);
    Vec total = zero();
    Vec moment = zero();
    for (int64_t chunk = 0; chunk < chunks; ++chunk) {
      const Vec exponent = exponent_of(load(panel.chunk_peak, chunk, part), peak);
      const Vec scale = exp2(exponent);
      const Vec sum = load(panel.chunk_sum, chunk, part);
      const Vec shifted_moment = hn::MulAdd(exponent, sum, load(panel.chunk_moment, chunk, part));
      total = hn::MulAdd(scale, sum, total);
      moment = hn::MulAdd(scale, shifted_moment, moment);
      store(scale, panel.chunk_scale, chunk, part);
    }
    store(total, panel.total, 0, part);
    store(moment, panel.moment, 0, part);

    const int64_t used = std::clamp<int64_t>(std::ssize(panel.queries) - part * kLanes, 0, kLanes);
    const Vec inverse =
        hn::IfThenElseZero(hn::FirstN(kFloats, used), ratio_or_zero(splat(1), total));
    for (int64_t chunk = 0; chunk < chunks; ++chunk) {
      store(hn::Mul(load(panel.chunk_scale, chunk, part), inverse), panel.chunk_scale, chunk, part);
    }
  }
}

inline void attend(const Block& block) {
  const int64_t chunks = ceil_div(block.keys, kChunkKeys);
  HWY_ALIGN float decay[kPanelWidth];
  for (const Panel& panel : block.panels) {
    std::fill_n(panel.output, block.padded_value_size * kPanelWidth, 0.0F);
  }
  for (int64_t index = 0; index < chunks; ++index) {
    const int64_t first_key = index * kChunkKeys;
    const Chunk chunk{index, first_key, std::min(kChunkKeys, block.keys - first_key)};
    for (const Panel& panel : block.panels) {
      float* scores = panel.powers + (block.keeps_powers ? first_key * kPanelWidth : 0);
      score_chunk(block, chunk, panel, scores);
      if (block.packed.key_bias != nullptr) {
        add_key_bias(block.packed.key_bias + first_key, chunk.keys, scores);
      }
      if (block.query_mask != nullptr) add_query_bias(block, chunk, panel, scores);
      exponentiate_chunk(chunk, panel, scores, decay);
      if (block.padded_value_size > 0) mix_values(block, chunk, panel, scores, decay);
    }
  }
  for (const Panel& panel : block.panels) {
    combine_chunks(panel, chunks);
  }
}

inline float peak_of(std::span<const float> values) {
  Vec peaks = splat(-kInfinity);
  auto has_nan = hn::IsNaN(peaks);
  size_t done = 0;
  for (; done + kLanes <= values.size(); done += kLanes) {
    const Vec some = hn::LoadU(kFloats, &values[done]);
    peaks = hn::Max(peaks, some);
    has_nan = hn::Or(has_nan, hn::IsNaN(some));
  }
  if (!hn::AllFalse(kFloats, has_nan)) return kNaN;
  float peak = hn::GetLane(hn::MaxOfLanes(kFloats, peaks));
  for (const float value : values.subspan(done)) {
    if (std::isnan(value)) return kNaN;
    peak = std::max(peak, value);
  }
  return peak;
}

}  // namespace headscope::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
