// The two products of attend-inl.h, in fp32 and in pairs of bfloat16:
//
// - `score` multiplies a chunk's keys with a panel's queries.
// - `mix` shrinks the panel's output by `decay`, and adds the probabilities times v.
#if defined(HEADSCOPE_PRODUCTS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef HEADSCOPE_PRODUCTS_INL_H
#undef HEADSCOPE_PRODUCTS_INL_H
#else
#define HEADSCOPE_PRODUCTS_INL_H
#endif

#include "kernels/cpu/pairs-inl.h"

HWY_BEFORE_NAMESPACE();
namespace headscope::cpu::HWY_NAMESPACE {

/// The live keys of one chunk, which one round of the loop works on.
struct Chunk {
  int64_t index;
  int64_t first_key;
  int64_t keys;
};

struct FloatProducts {
  static HWY_NOINLINE void score(const Block& block, const Chunk& chunk, const Panel& panel,
                                 float* scores) {
    for (int64_t key = 0; key < chunk.keys; key += kTileRows) {
      prefetch<kTileRows>(scores + (key + kTileRows) * kPanelWidth);
      multiply_tile<false>(block.packed.k + (chunk.first_key + key) * block.head_size, panel.q,
                           block.head_size, nullptr, scores + key * kPanelWidth);
    }
  }

  static HWY_NOINLINE void mix(const Block& block, const Chunk& chunk, const Panel& panel,
                               const float* probabilities, const float* decay) {
    const int64_t skipped = chunk.first_key % kChunkKeys;
    const float* values = block.packed.v + (chunk.first_key - skipped) * block.padded_value_size +
                          skipped * kTileRows;
    for (int64_t channel = 0; channel < block.padded_value_size; channel += kTileRows) {
      multiply_tile<true>(values + channel * kChunkKeys, probabilities, chunk.keys, decay,
                          panel.output + channel * kPanelWidth);
    }
  }
};

template <typename Unit>
class PairProducts {
 public:
  HWY_NOINLINE void score(const Block& block, const Chunk& chunk, const Panel& panel,
                          float* scores) {
    const int64_t depth = pair_depth(block.head_size);
    const Vec scale = splat(block.scale);
    for (int64_t key = 0; key < chunk.keys; key += kPairTileRows) {
      float* own = scores + key * kPanelWidth;
      prefetch<kPairTileRows>(own);
      const AdjacentTiles keys{block.packed.k + (chunk.first_key + key) * depth};
      unit_.multiply(keys, panel.q_pairs, depth, sums_);
      scale_sums(sums_, scale, own);
    }
  }

  HWY_NOINLINE void mix(const Block& block, const Chunk& chunk, const Panel& panel,
                        const float* probabilities, const float* decay) {
    if (block.padded_value_size == 0) return;
    pair_up(probabilities, chunk.keys, pairs_);
    const float* values = block.packed.v + chunk.index * block.padded_value_size * kChunkPairs;
    const int64_t first_pair = chunk.first_key % kChunkKeys / 2;
    for (int64_t channel = 0; channel < block.padded_value_size; channel += kPairTileRows) {
      const AdjacentTiles tiles{values + pair_place(channel, first_pair, kChunkPairs)};
      unit_.multiply(tiles, pairs_, pair_depth(chunk.keys), sums_);
      add_decayed(sums_, decay, panel.output + channel * kPanelWidth);
    }
  }

 private:
  Unit unit_;
  HWY_ALIGN float pairs_[kChunkPairs * kPanelWidth] = {};
  HWY_ALIGN float sums_[kPairTileRows * kPanelWidth] = {};
};

}  // namespace headscope::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
