// The two measures from which key blocks are chosen: how much a block's scores vary, and how much
// attention a query block gives its summary. In `vote` the vector lanes run over the summaries, and
// the queries are the tile's rows, so that sums over the queries cross no lanes.
#if defined(HEADSCOPE_SPARSE_VOTES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef HEADSCOPE_SPARSE_VOTES_INL_H
#undef HEADSCOPE_SPARSE_VOTES_INL_H
#else
#define HEADSCOPE_SPARSE_VOTES_INL_H
#endif

#include "kernels/sparse/attend-inl.h"

HWY_BEFORE_NAMESPACE();
namespace headscope::sparse::HWY_NAMESPACE {

template <typename Products>
float score_variance(Sizes sizes, const float* block, int64_t keys, std::span<const float> panels) {
  Products products;
  const int64_t queries = std::ssize(panels) / sizes.depth;
  HWY_ALIGN float scores[kBlockScores];
  Vec squares = zero();
  for (int64_t first = 0; first < queries; first += kPanelWidth) {
    score_block(products, sizes, {block}, &panels[first * sizes.depth], scores);
    for (int64_t part = 0; part < kPanelVectors; ++part) {
      Vec sum = zero();
      for (int64_t key = 0; key < keys; ++key) {
        sum = hn::Add(sum, load(scores, key, part));
      }
      const Vec mean = hn::Div(sum, splat(static_cast<float>(keys)));
      for (int64_t key = 0; key < keys; ++key) {
        const Vec deviation = hn::Sub(load(scores, key, part), mean);
        squares = hn::MulAdd(deviation, deviation, squares);
      }
    }
  }
  return hn::GetLane(hn::SumOfLanes(kFloats, squares)) / static_cast<float>(keys * queries);
}

/// Adds one query's squared weights to the votes. Its scores lie a tile apart, from panel to panel.
template <int64_t TileRows>
HWY_INLINE void add_votes(float* scores, const float* bias, int64_t panels, float* votes) {
  const auto for_each_vector = [&](auto visit) HWY_ATTR {
    for (int64_t panel = 0; panel < panels; ++panel) {
      for (int64_t lane = 0; lane < kPanelWidth; lane += kLanes) {
        visit(scores + panel * TileRows * kPanelWidth + lane, panel * kPanelWidth + lane);
      }
    }
  };
  Vec highest = splat(std::numeric_limits<float>::lowest());
  for_each_vector([&](float* own, int64_t block) HWY_ATTR {
    const Vec score = hn::Add(hn::Load(kFloats, own), hn::LoadU(kFloats, bias + block));
    hn::Store(score, kFloats, own);
    highest = hn::Max(highest, score);
  });
  highest = hn::MaxOfLanes(kFloats, highest);
  Vec total = zero();
  for_each_vector([&](float* own, int64_t /*block*/) HWY_ATTR {
    const Vec probability = probability_of(hn::Load(kFloats, own), highest);
    hn::Store(probability, kFloats, own);
    total = hn::Add(total, probability);
  });
  const Vec inverse = hn::Div(splat(1), hn::SumOfLanes(kFloats, total));
  for_each_vector([&](float* own, int64_t block) HWY_ATTR {
    const Vec weight = hn::Mul(hn::Load(kFloats, own), inverse);
    hn::StoreU(hn::MulAdd(weight, weight, hn::LoadU(kFloats, votes + block)), kFloats,
               votes + block);
  });
}

template <typename Products>
HWY_NOINLINE void score_summaries(Products& products, Sizes sizes, const float* voters,
                                  const float* summaries, int64_t panels, float* scores) {
  for (int64_t panel = 0; panel < panels; ++panel) {
    products.score(sizes, voters, summaries + panel * kPanelWidth * sizes.depth,
                   scores + panel * Products::kRows * kPanelWidth);
  }
}

template <typename Products>
void vote(Sizes sizes, const float* voters, const float* summaries, const float* bias,
          int64_t blocks, float* scratch, float* votes) {
  Products products;
  const int64_t panels = ceil_div(blocks, kPanelWidth);
  std::fill_n(votes, panels * kPanelWidth, 0.0F);
  for (int64_t first = 0; first < kBlockQueries; first += Products::kRows) {
    score_summaries(products, sizes, voters + first * sizes.depth, summaries, panels, scratch);
    for (int64_t voter = 0; voter < Products::kRows; ++voter) {
      add_votes<Products::kRows>(scratch + voter * kPanelWidth, bias, panels, votes);
    }
  }
}

}  // namespace headscope::sparse::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
