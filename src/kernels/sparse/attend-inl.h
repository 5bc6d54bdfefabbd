// Attention over a list of key blocks, with the register tile and the online softmax of the dense
// kernel (kernels/cpu/attend-inl.h). A *chunk* here is four blocks that may lie anywhere. The
// panels of a query block take turns at each chunk, so only the first has to wait for memory.
#if defined(HEADSCOPE_SPARSE_ATTEND_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef HEADSCOPE_SPARSE_ATTEND_INL_H
#undef HEADSCOPE_SPARSE_ATTEND_INL_H
#else
#define HEADSCOPE_SPARSE_ATTEND_INL_H
#endif

#include <algorithm>
#include <limits>

#include "core/numbers.h"
#include "headscope/attention.h"
#include "kernels/cpu/transpose-inl.h"
#include "kernels/sparse/products-inl.h"

HWY_BEFORE_NAMESPACE();
namespace headscope::sparse::HWY_NAMESPACE {

/// 2^(score - maximum), and exactly 0 far below it.
HWY_INLINE Vec probability_of(Vec score, Vec maximum) {
  return exp2(exponent_of(score, maximum));
}

template <typename Products>
HWY_NOINLINE void score_block(Products& products, Sizes sizes, const KeyBlock& block,
                              const float* panel, float* scores) {
  for (int64_t key = 0; key < kBlockKeys; key += Products::kRows) {
    products.score(sizes, block.data + key * sizes.depth, panel, scores + key * kPanelWidth);
  }
  if (block.bias != nullptr) add_key_bias(block.bias, kBlockKeys, scores);
}

/// Replaces scores by probabilities, and brings `maximum` and `total` up to date. `decay` becomes
/// the factor by which the new maximum shrinks all that was summed before.
HWY_NOINLINE void exponentiate(int64_t keys, float* HWY_RESTRICT scores, float* maximum,
                               float* total, float* decay) {
  Vec highest[kPanelVectors];
  Vec sums[kPanelVectors];
  for (int64_t part = 0; part < kPanelVectors; ++part) {
    highest[part] = load(maximum, 0, part);
    sums[part] = zero();
  }
  for (int64_t key = 0; key < keys; ++key) {
    for (int64_t part = 0; part < kPanelVectors; ++part) {
      highest[part] = hn::Max(highest[part], load(scores, key, part));
    }
  }
  for (int64_t part = 0; part < kPanelVectors; ++part) {
    for (int64_t key = 0; key < keys; ++key) {
      const Vec probability = probability_of(load(scores, key, part), highest[part]);
      store(probability, scores, key, part);
      sums[part] = hn::Add(sums[part], probability);
    }
    const Vec shrunk = probability_of(load(maximum, 0, part), highest[part]);
    store(shrunk, decay, 0, part);
    store(hn::MulAdd(load(total, 0, part), shrunk, sums[part]), total, 0, part);
    store(highest[part], maximum, 0, part);
  }
}

template <typename Products>
void attend(Sizes sizes, std::span<const KeyBlock> blocks, std::span<const float> panels,
            float* scratch, Rows output) {
  Products products;
  const int64_t queries = std::ssize(panels) / sizes.depth;
  HWY_ALIGN float scores[kChunkBlocks * kBlockScores];
  HWY_ALIGN float maxima[kBlockQueries];
  HWY_ALIGN float totals[kBlockQueries] = {};
  HWY_ALIGN float decay[kPanelWidth];
  std::fill_n(maxima, kBlockQueries, std::numeric_limits<float>::lowest());
  std::fill_n(scratch, queries * sizes.value, 0.0F);

  for (int64_t done = 0; done < std::ssize(blocks); done += kChunkBlocks) {
    const auto chunk =
        blocks.subspan(done, std::min<int64_t>(kChunkBlocks, std::ssize(blocks) - done));
    for (int64_t first = 0; first < queries; first += kPanelWidth) {
      for (int64_t i = 0; i < std::ssize(chunk); ++i) {
        score_block(products, sizes, chunk[i], &panels[first * sizes.depth],
                    scores + i * kBlockScores);
      }
      const int64_t keys = std::ssize(chunk) * kBlockKeys;
      exponentiate(keys, scores, maxima + first, totals + first, decay);
      products.take(scores, keys);
      for (int64_t channel = 0; channel < sizes.value; channel += Products::kRows) {
        products.mix(chunk, sizes.values_at(channel), decay,
                     scratch + first * sizes.value + channel * kPanelWidth);
      }
    }
  }

  for (int64_t first = 0; first < queries; first += kPanelWidth) {
    float* sums = scratch + first * sizes.value;
    for (int64_t part = 0; part < kPanelVectors; ++part) {
      const Vec inverse = ratio_or_zero(splat(1), load(totals + first, 0, part));
      for (int64_t channel = 0; channel < sizes.value; ++channel) {
        store(hn::Mul(load(sums, channel, part), inverse), sums, channel, part);
      }
    }
    transpose(sums, kPanelWidth, sizes.value, kPanelWidth, output[first], output.stride);
  }
}

template <typename Products>
void exponentiate_all(Sizes sizes, std::span<const KeyBlock> blocks, const float* panel,
                      float* probabilities) {
  Products products;
  for (int64_t i = 0; i < std::ssize(blocks); ++i) {
    score_block(products, sizes, blocks[i], panel, probabilities + i * kBlockScores);
  }
  HWY_ALIGN float maximum[kPanelWidth];
  HWY_ALIGN float total[kPanelWidth] = {};
  HWY_ALIGN float decay[kPanelWidth];
  std::fill_n(maximum, kPanelWidth, std::numeric_limits<float>::lowest());
  exponentiate(std::ssize(blocks) * kBlockKeys, probabilities, maximum, total, decay);
}

template <typename Products>
void sum_block(Sizes sizes, const float* block, const float* probabilities, Rows numerators,
               float* denominators) {
  Products products;
  products.take(probabilities, kBlockKeys);
  HWY_ALIGN float tile[Products::kRows * kPanelWidth];
  for (int64_t channel = 0; channel < sizes.value; channel += Products::kRows) {
    products.weigh(block + sizes.values_at(channel), tile);
    transpose(tile, kPanelWidth, Products::kRows, kPanelWidth, numerators.data + channel,
              numerators.stride);
  }
  for (int64_t part = 0; part < kPanelVectors; ++part) {
    Vec sum = zero();
    for (int64_t key = 0; key < kBlockKeys; ++key) {
      sum = hn::Add(sum, load(probabilities, key, part));
    }
    hn::StoreU(sum, kFloats, denominators + part * kLanes);
  }
}

}  // namespace headscope::sparse::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
