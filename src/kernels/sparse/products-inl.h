// The matrix products of attend-inl.h and votes-inl.h, in fp32 and in pairs of bfloat16
// (kernels/cpu/pairs.h). Each gives `kRows` rows of a panel at a time:
//
// - `score` multiplies packed keys with a panel's queries.
// - `take` is given a chunk's probabilities, for the next two.
// - `weigh` multiplies them with some channels of the chunk's one block.
// - `mix` shrinks those channels of the output by `decay`, and adds that product for all blocks.
#if defined(HEADSCOPE_SPARSE_PRODUCTS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef HEADSCOPE_SPARSE_PRODUCTS_INL_H
#undef HEADSCOPE_SPARSE_PRODUCTS_INL_H
#else
#define HEADSCOPE_SPARSE_PRODUCTS_INL_H
#endif

#include <array>

#include "kernels/cpu/pairs-inl.h"
#include "kernels/sparse/rows-inl.h"

HWY_BEFORE_NAMESPACE();
namespace headscope::sparse::HWY_NAMESPACE {

inline constexpr int64_t kChunkBlocks = 4;
inline constexpr int64_t kBlockScores = kBlockKeys * kPanelWidth;

/// One register tile of output = output * decay + probabilities times values, over a whole chunk.
/// `values` is where that tile's channels lie within a block.
HWY_NOINLINE void mix_tile(std::span<const KeyBlock> chunk, int64_t values,
                           const float* HWY_RESTRICT probabilities, const float* decay,
                           float* HWY_RESTRICT output) {
  RegisterTile sums;
  HWY_UNROLL(8)
  for (int64_t row = 0; row < kTileRows; ++row) {
    HWY_UNROLL(3)
    for (int64_t part = 0; part < kPanelVectors; ++part) {
      sums[row][part] = hn::Mul(load(output, row, part), load(decay, 0, part));
    }
  }
  for (const KeyBlock& block : chunk) {
    const float* scalars = block.data + values;
    HWY_UNROLL(4)
    for (int64_t key = 0; key < kBlockKeys; ++key) {
      add_products(scalars, probabilities, key, sums);
    }
    probabilities += kBlockScores;
  }
  store_tile(sums, output);
}

class InFloats {
 public:
  static constexpr int64_t kRows = kTileRows;

  static HWY_INLINE void score(Sizes sizes, const float* keys, const float* panel, float* scores) {
    multiply_tile<false>(keys, panel, sizes.depth, nullptr, scores);
  }

  void take(const float* probabilities, int64_t /*keys*/) { probabilities_ = probabilities; }

  HWY_INLINE void weigh(const float* values, float* result) const {
    multiply_tile<false>(values, probabilities_, kBlockKeys, nullptr, result);
  }

  void mix(std::span<const KeyBlock> chunk, int64_t values, const float* decay,
           float* output) const {
    mix_tile(chunk, values, probabilities_, decay, output);
  }

 private:
  const float* probabilities_ = nullptr;
};

/// The values of a block are one tile deep, so a chunk's tiles lie apart.
template <typename Unit>
class InPairs {
 public:
  static constexpr int64_t kRows = cpu::kPairTileRows;
  static_assert(kBlockKeys == 2 * cpu::kPairTileDepth);

  HWY_INLINE void score(Sizes sizes, const float* keys, const float* panel, float* scores) {
    unit_.multiply(AdjacentTiles{keys}, panel, sizes.depth, scores);
    scale_sums(scores, splat(sizes.scale), scores);
  }

  void take(const float* probabilities, int64_t keys) { pair_up(probabilities, keys, pairs_); }

  void weigh(const float* values, float* result) {
    unit_.multiply(AdjacentTiles{values}, pairs_, cpu::kPairTileDepth, result);
  }

  void mix(std::span<const KeyBlock> chunk, int64_t values, const float* decay, float* output) {
    std::array<const float*, kChunkBlocks> tiles{};
    for (size_t i = 0; i < chunk.size(); ++i) {
      tiles[i] = chunk[i].data + values;
    }
    unit_.multiply(tiles.data(), pairs_, std::ssize(chunk) * cpu::kPairTileDepth, sums_);
    add_decayed(sums_, decay, output);
  }

 private:
  Unit unit_;
  HWY_ALIGN float pairs_[kChunkBlocks * kBlockScores / 2];
  HWY_ALIGN float sums_[kRows * kPanelWidth];
};

}  // namespace headscope::sparse::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
