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

inline float score_variance(Sizes sizes, const float* block, int64_t keys,
                            std::span<const float> panels) {
  const int64_t queries = std::ssize(panels) / sizes.head;
  HWY_ALIGN float scores[kBlockScores];
  Vec squares = zero();
  for (int64_t first = 0; first < queries; first += kPanelWidth) {
    score_block(sizes, {block}, &panels[first * sizes.head], scores);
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
HWY_INLINE void add_votes(float* scores, const float* bias, int64_t panels, float* votes) {
  const auto for_each_vector = [&](auto visit) HWY_ATTR {
    for (int64_t panel = 0; panel < panels; ++panel) {
      for (int64_t lane = 0; lane < kPanelWidth; lane += kLanes) {
        visit(scores + panel * kTileRows * kPanelWidth + lane, panel * kPanelWidth + lane);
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

HWY_NOINLINE void score_summaries(Sizes sizes, const float* voters, const float* summaries,
                                  int64_t panels, float* scores) {
  for (int64_t panel = 0; panel < panels; ++panel) {
    multiply_tile<false>(voters, summaries + panel * kPanelWidth * sizes.head, sizes.head, nullptr,
                         scores + panel * kTileRows * kPanelWidth);
  }
}

inline void vote(Sizes sizes, const float* voters, const float* summaries, const float* bias,
                 int64_t blocks, float* scratch, float* votes) {
  const int64_t panels = ceil_div(blocks, kPanelWidth);
  std::fill_n(votes, panels * kPanelWidth, 0.0F);
  for (int64_t first = 0; first < kBlockQueries; first += kTileRows) {
    score_summaries(sizes, voters + first * sizes.head, summaries, panels, scratch);
    for (int64_t voter = 0; voter < kTileRows; ++voter) {
      add_votes(scratch + voter * kPanelWidth, bias, panels, votes);
    }
  }
}

}  // namespace headscope::sparse::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
