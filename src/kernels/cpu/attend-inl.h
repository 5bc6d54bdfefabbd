// The cpu engine's first pass: softmax(q k^T) v for one block of queries, by the online softmax of
// FlashAttention. block.h defines panel, block and chunk.
//
// A softmax needs its row's maximum, which is known only after the last key. So each query keeps
// the maximum so far, and corrects its sums when that rises. For each chunk of 256 keys, and each
// panel:
//
// 1. `score` multiplies the chunk's keys with the panel's queries, and `add_bias` adds the
//    mask.
// 2. `exponentiate_chunk` raises the maximum, and replaces each score by 2^(score - maximum). These
//    are the *probabilities*, which are not yet divided by their total.
// 3. `mix` shrinks the output so far by 2^(old maximum - new), and adds probabilities times
//    v.
//
// `combine_chunks` then finds each query's total, and for each chunk the factor that turns its
// probabilities into attention weights. For a profile the block keeps its probabilities, so that
// measure-inl.h need not compute a score again.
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
#include "kernels/cpu/products-inl.h"

HWY_BEFORE_NAMESPACE();
namespace headscope::cpu::HWY_NAMESPACE {

HWY_NOINLINE void add_query_bias(const Block& block, const Chunk& chunk, const Panel& panel,
                                 float* scores) {
  HWY_ALIGN float bias[kChunkKeys];
  const std::span<float> row(bias, chunk.keys);
  for (int64_t lane = 0; lane < std::ssize(panel.queries); ++lane) {
    block.query_mask->read(block.batch, block.head, panel.queries[lane], chunk.first_key, row);
    const float mask_max = panel.mask_max[lane];
    for (int64_t key = 0; key < chunk.keys; ++key) {
      scores[key * kPanelWidth + lane] += (bias[key] - mask_max) * kLog2E;
    }
  }
}

HWY_INLINE void add_bias(const Block& block, const Chunk& chunk, const Panel& panel,
                         float* scores) {
  if (block.query_mask != nullptr) return add_query_bias(block, chunk, panel, scores);
  add_key_bias(block.packed.key_bias + chunk.first_key, chunk.keys, scores);
}

/// Replaces the scores by their probabilities. `decay` becomes the factor by which the new maximum
/// shrinks all that was summed before.
HWY_NOINLINE void exponentiate_chunk(const Chunk& chunk, const Panel& panel,
                                     float* HWY_RESTRICT scores, float* HWY_RESTRICT decay) {
  const int64_t keys = chunk.keys;
  Vec old_max[kPanelVectors];
  Vec row_max[kPanelVectors];
  for (int64_t part = 0; part < kPanelVectors; ++part) {
    // A finite start keeps score - maximum defined while every key so far is masked.
    old_max[part] = chunk.index == 0 ? splat(std::numeric_limits<float>::lowest())
                                     : load(panel.chunk_max, chunk.index - 1, part);
    row_max[part] = old_max[part];
  }
  for (int64_t key = 0; key < keys; ++key) {
    for (int64_t part = 0; part < kPanelVectors; ++part) {
      row_max[part] = hn::Max(row_max[part], load(scores, key, part));
    }
  }

  for (int64_t part = 0; part < kPanelVectors; ++part) {
    Vec sum = zero();
    Vec moment = zero();
    for (int64_t key = 0; key < keys; ++key) {
      const Vec exponent = exponent_of(load(scores, key, part), row_max[part]);
      const Vec probability = exp2(exponent);
      store(probability, scores, key, part);
      sum = hn::Add(sum, probability);
      moment = hn::MulAdd(probability, exponent, moment);
    }
    store(row_max[part], panel.chunk_max, chunk.index, part);
    store(sum, panel.chunk_sum, chunk.index, part);
    store(moment, panel.chunk_moment, chunk.index, part);
    store(exp2(exponent_of(old_max[part], row_max[part])), decay, 0, part);
  }
}

/// Brings the chunks' sums to the final maximum. Lanes without a query get no weight.
HWY_INLINE void combine_chunks(const Panel& panel, int64_t chunks) {
  for (int64_t part = 0; part < kPanelVectors; ++part) {
    const Vec row_max = load(panel.chunk_max, chunks - 1, part);
    Vec total = zero();
    Vec moment = zero();
    for (int64_t chunk = 0; chunk < chunks; ++chunk) {
      const Vec exponent = exponent_of(load(panel.chunk_max, chunk, part), row_max);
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

template <typename Products>
HWY_NOINLINE void attend_with(const Block& block) {
  Products products;
  const int64_t chunks = ceil_div(block.keys, kChunkKeys);
  HWY_ALIGN float decay[kPanelWidth];
  for (const Panel& panel : block.panels) {
    std::fill_n(panel.output, block.padded_value_size * kPanelWidth, 0.0F);
  }
  for (int64_t index = 0; index < chunks; ++index) {
    for (const Panel& panel : block.panels) {
      const LiveKeys& live = panel.live[index];
      const Chunk chunk{index, live.begin, live.end - live.begin};
      float* scores =
          panel.probabilities + (block.keeps_probabilities ? live.begin * kPanelWidth : 0);
      products.score(block, chunk, panel, scores);
      if (live.has_bias) add_bias(block, chunk, panel, scores);
      exponentiate_chunk(chunk, panel, scores, decay);
      if (chunk.keys > 0) products.mix(block, chunk, panel, scores, decay);
    }
  }
  for (const Panel& panel : block.panels) {
    combine_chunks(panel, chunks);
  }
}

inline void attend(const Block& block) {
#if HEADSCOPE_HAS_PAIR_UNITS && HWY_TARGET <= HWY_AVX3
  if (block.unit == PairUnit::kAmx) return attend_with<PairProducts<AmxUnit>>(block);
  if (block.unit == PairUnit::kAvx512)
    return attend_with<PairProducts<VectorUnit<Avx512Dot>>>(block);
#endif
  if (block.unit == PairUnit::kNone) return attend_with<FloatProducts>(block);
  attend_with<PairProducts<VectorUnit<EmulatedDot>>>(block);
}

/// The largest squared length of a panel's queries.
inline float longest_query(const Panel& panel, int64_t head_size) {
  Vec longest = zero();
  for (int64_t part = 0; part < kPanelVectors; ++part) {
    Vec squares = zero();
    for (int64_t i = 0; i < head_size; ++i) {
      squares = hn::MulAdd(load(panel.q, i, part), load(panel.q, i, part), squares);
    }
    longest = hn::Max(longest, squares);
  }
  return hn::GetLane(hn::MaxOfLanes(kFloats, longest));
}

inline float max_of(std::span<const float> values) {
  Vec lane_maxima = splat(-kInfinity);
  auto has_nan = hn::IsNaN(lane_maxima);
  size_t done = 0;
  for (; done + kLanes <= values.size(); done += kLanes) {
    const Vec some = hn::LoadU(kFloats, &values[done]);
    lane_maxima = hn::Max(lane_maxima, some);
    has_nan = hn::Or(has_nan, hn::IsNaN(some));
  }
  if (!hn::AllFalse(kFloats, has_nan)) return kNaN;
  float highest = hn::GetLane(hn::MaxOfLanes(kFloats, lane_maxima));
  for (const float value : values.subspan(done)) {
    if (std::isnan(value)) return kNaN;
    highest = std::max(highest, value);
  }
  return highest;
}

}  // namespace headscope::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
