// The cpu engine's second pass: it reads the probabilities that attend-inl.h has kept for a block
// of queries, and gives each query its columns (row_columns.h). A probability times its chunk's
// scale is an attention weight.
//
// Only one sweep visits every key. It sums the weights in both directions: over the queries, which
// gives the key map, and over the keys of each frame, which gives all that depends only on frames.
// The rest reads few keys: the query's own frame for distances, the 3 x 3 patches around it in the
// other frames for the tube, and the listed keys for the sink and the probes.
//
// Each lane of a vector is one query, so a test such as "is this the query's frame?" selects lanes
// and does not branch.
#if defined(HEADSCOPE_MEASURE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef HEADSCOPE_MEASURE_INL_H
#undef HEADSCOPE_MEASURE_INL_H
#else
#define HEADSCOPE_MEASURE_INL_H
#endif

#include <algorithm>

#include "core/numbers.h"
#include "kernels/cpu/block.h"
#include "kernels/cpu/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace headscope::cpu::HWY_NAMESPACE {

/// The attention weights of one vector of queries on one key.
HWY_INLINE Vec weight(const Panel& panel, int64_t key, int64_t part) {
  const int64_t chunk = static_cast<int64_t>(static_cast<uint64_t>(key) / kChunkKeys);
  return hn::Mul(load(panel.probabilities, key, part), load(panel.chunk_scale, chunk, part));
}

/// Sums the weights of keys [begin, end), which lie in one chunk, in both directions: over queries
/// into the block's key mass, and over keys into entry `slot` of each panel's frame mass.
HWY_NOINLINE void sum_in_chunk(const Block& block, int64_t begin, int64_t end, int64_t slot) {
  HWY_ALIGN float by_lane[kChunkKeys * kLanes];
  const int64_t chunk = begin / kChunkKeys;
  const int64_t keys = end - begin;
  std::fill_n(by_lane, keys * kLanes, 0.0F);
  for (const Panel& panel : block.panels) {
    const float* probabilities = panel.probabilities + begin * kPanelWidth;
    Vec scale[kPanelVectors];
    Vec sum[kPanelVectors];
    for (int64_t part = 0; part < kPanelVectors; ++part) {
      scale[part] = load(panel.chunk_scale, chunk, part);
      sum[part] = zero();
    }
    for (int64_t key = 0; key < keys; ++key) {
      prefetch<1>(probabilities + (key + kPrefetchKeys) * kPanelWidth);
      Vec mass = hn::Load(kFloats, by_lane + key * kLanes);
      for (int64_t part = 0; part < kPanelVectors; ++part) {
        const Vec probability = load(probabilities, key, part);
        sum[part] = hn::Add(sum[part], probability);
        mass = hn::MulAdd(probability, scale[part], mass);
      }
      hn::Store(mass, kFloats, by_lane + key * kLanes);
    }
    for (int64_t part = 0; part < kPanelVectors; ++part) {
      const Vec before = load(panel.frame_mass, slot, part);
      store(hn::MulAdd(sum[part], scale[part], before), panel.frame_mass, slot, part);
    }
  }
  for (int64_t key = 0; key < keys; ++key) {
    const Vec mass = hn::Load(kFloats, by_lane + key * kLanes);
    block.key_mass[begin + key] = hn::GetLane(hn::SumOfLanes(kFloats, mass));
  }
}

/// The same for any keys, leaving out those that are live in no panel.
HWY_INLINE void sum_keys(const Block& block, int64_t begin, int64_t end, int64_t slot) {
  std::fill(block.key_mass + begin, block.key_mass + end, 0.0F);
  for (int64_t chunk = begin / kChunkKeys; chunk * kChunkKeys < end; ++chunk) {
    int64_t live_begin = end;
    int64_t live_end = begin;
    for (const Panel& panel : block.panels) {
      live_begin = std::min(live_begin, panel.live[chunk].begin);
      live_end = std::max(live_end, panel.live[chunk].end);
    }
    live_begin = std::max(live_begin, begin);
    live_end = std::min(live_end, end);
    if (live_begin < live_end) sum_in_chunk(block, live_begin, live_end, slot);
  }
}

/// Where the queries of one vector lie.
struct Positions {
  Vec frame;
  Vec row;
  Vec column;
};

HWY_INLINE void measure_frames(const TokenLayout& layout, const Panel& panel, int64_t part,
                               const Positions& at) {
  Vec spatial = zero();
  Vec temporal = zero();
  Vec distance_sum = zero();
  for (int64_t frame = 0; frame < layout.frames; ++frame) {
    const Vec mass = load(panel.frame_mass, frame, part);
    const Vec distance = hn::AbsDiff(splat(static_cast<float>(frame)), at.frame);
    const auto own = hn::Eq(distance, zero());
    spatial = hn::IfThenElse(own, mass, spatial);
    temporal = hn::Add(temporal, hn::IfThenZeroElse(own, mass));
    distance_sum = hn::MulAdd(mass, distance, distance_sum);
  }
  const Vec grid_mass = hn::Add(spatial, temporal);
  const Vec mean = ratio_or_zero(distance_sum, grid_mass);
  Vec squares = zero();
  for (int64_t frame = 0; frame < layout.frames; ++frame) {
    const Vec offset = hn::Sub(hn::AbsDiff(splat(static_cast<float>(frame)), at.frame), mean);
    squares = hn::MulAdd(load(panel.frame_mass, frame, part), hn::Mul(offset, offset), squares);
  }
  store(spatial, panel.columns, kRowSpatial, part);
  store(temporal, panel.columns, kRowTemporal, part);
  store(load(panel.frame_mass, layout.frames, part), panel.columns, kRowExtra, part);
  store(mean, panel.columns, kRowFrameMean, part);
  store(ratio_or_zero(squares, grid_mass), panel.columns, kRowFrameVariance, part);
}

/// Over the keys of one frame: the sum of weight * (distance - centre), or of its square.
template <bool Squared>
HWY_INLINE Vec distance_moment(const TokenLayout& layout, const Panel& panel, int64_t part,
                               const Positions& at, int64_t frame, Vec centre) {
  Vec total = zero();
  int64_t key = layout.token_at({frame, 0, 0});
  for (int64_t row = 0; row < layout.rows; ++row) {
    const Vec down = hn::Sub(splat(static_cast<float>(row)), at.row);
    const Vec down_squared = hn::Mul(down, down);
    Vec across = hn::Neg(at.column);
    Vec sum = zero();
    for (int64_t column = 0; column < layout.columns; ++column, ++key) {
      const Vec offset = hn::Sub(hn::Sqrt(hn::MulAdd(across, across, down_squared)), centre);
      sum = hn::MulAdd(weight(panel, key, part), Squared ? hn::Mul(offset, offset) : offset, sum);
      across = hn::Add(across, splat(1));
    }
    total = hn::Add(total, sum);
  }
  return total;
}

/// Needs the `spatial` column. The queries of a vector may lie in several frames.
HWY_NOINLINE void measure_distances(const TokenLayout& layout, const Panel& panel, int64_t part,
                                    const Positions& at) {
  const Vec mass = load(panel.columns, kRowSpatial, part);
  Vec mean = zero();
  Vec variance = zero();
  float measured = -1;
  for (const float frame : std::span(panel.position + part * kLanes, kLanes)) {
    if (frame <= measured) continue;
    measured = frame;
    const auto index = static_cast<int64_t>(frame);
    const auto here = hn::Eq(at.frame, splat(frame));
    const Vec sum = distance_moment<false>(layout, panel, part, at, index, zero());
    mean = hn::IfThenElse(here, ratio_or_zero(sum, mass), mean);
    const Vec squares = distance_moment<true>(layout, panel, part, at, index, mean);
    variance = hn::IfThenElse(here, ratio_or_zero(squares, mass), variance);
  }
  store(mean, panel.columns, kRowDistanceMean, part);
  store(variance, panel.columns, kRowDistanceVariance, part);
}

/// The weight on one place of the picture, summed over all frames but each query's own.
HWY_INLINE Vec weight_in_other_frames(const TokenLayout& layout, const Panel& panel, int64_t part,
                                      const Positions& at, int64_t key) {
  Vec sum = zero();
  Vec frame = zero();
  for (int64_t i = 0; i < layout.frames; ++i, key += layout.frame_tokens()) {
    sum = hn::Add(sum, hn::IfThenZeroElse(hn::Eq(frame, at.frame), weight(panel, key, part)));
    frame = hn::Add(frame, splat(1));
  }
  return sum;
}

/// Visits each place that is next to any of the vector's queries once, for all lanes next to it.
HWY_NOINLINE void measure_tube(const TokenLayout& layout, const Panel& panel, int64_t part,
                               const Positions& at) {
  const float* rows = panel.position + kPanelWidth + part * kLanes;
  const float* columns = rows + kPanelWidth;
  Vec tube = zero();
  for (int64_t lane = 0; lane < kLanes; ++lane) {
    const auto centre_row = static_cast<int64_t>(rows[lane]);
    const auto centre_column = static_cast<int64_t>(columns[lane]);
    const int64_t last_row = std::min(centre_row + 1, layout.rows - 1);
    const int64_t last_column = std::min(centre_column + 1, layout.columns - 1);
    for (int64_t row = std::max<int64_t>(centre_row - 1, 0); row <= last_row; ++row) {
      for (int64_t column = std::max<int64_t>(centre_column - 1, 0); column <= last_column;
           ++column) {
        const Vec reach = hn::Max(hn::AbsDiff(splat(static_cast<float>(row)), at.row),
                                  hn::AbsDiff(splat(static_cast<float>(column)), at.column));
        const auto beside = hn::Le(reach, splat(1));
        const bool visited = hn::FindFirstTrue(kFloats, beside) != lane;
        if (visited) continue;
        const Vec mass =
            weight_in_other_frames(layout, panel, part, at, layout.token_at({0, row, column}));
        tube = hn::Add(tube, hn::IfThenElseZero(beside, mass));
      }
    }
  }
  store(tube, panel.columns, kRowTube, part);
}

HWY_INLINE Vec probe_mass(const Panel& panel, int64_t part, const std::vector<int>& keys) {
  // Two levels of sums keep the rounding error of a large probe small.
  Vec total = zero();
  for (size_t begin = 0; begin < keys.size(); begin += kChunkKeys) {
    Vec sum = zero();
    for (size_t i = begin; i < std::min<size_t>(begin + kChunkKeys, keys.size()); ++i) {
      sum = hn::Add(sum, weight(panel, keys[i], part));
    }
    total = hn::Add(total, sum);
  }
  return total;
}

inline void measure(const Block& block) {
  const ProfilePlan& plan = *block.plan;
  const int64_t frames = plan.layout ? plan.layout->frames : 0;
  for (const Panel& panel : block.panels) {
    std::fill_n(panel.frame_mass, (frames + 1) * kPanelWidth, 0.0F);
  }
  int64_t done = plan.layout ? plan.layout->extra_before : 0;
  sum_keys(block, 0, done, frames);
  for (int64_t frame = 0; frame < frames; ++frame, done += plan.layout->frame_tokens()) {
    sum_keys(block, done, done + plan.layout->frame_tokens(), frame);
  }
  sum_keys(block, done, block.keys, frames);

  for (const Panel& panel : block.panels) {
    for (int64_t part = 0; part * kLanes < std::ssize(panel.queries); ++part) {
      const Vec last = block.keys > 1 ? weight(panel, block.keys - 1, part) : zero();
      store(hn::Add(weight(panel, 0, part), last), panel.columns, kRowSink, part);
      if (plan.layout) {
        const Positions at{load(panel.position, 0, part), load(panel.position, 1, part),
                           load(panel.position, 2, part)};
        measure_frames(*plan.layout, panel, part, at);
        measure_distances(*plan.layout, panel, part, at);
        measure_tube(*plan.layout, panel, part, at);
      }
      int64_t column = first_probe_column(plan);
      for (const ProbeKeys& probe : plan.probes) {
        store(probe_mass(panel, part, probe.keys), panel.columns, column++, part);
      }
    }
  }
}

}  // namespace headscope::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
