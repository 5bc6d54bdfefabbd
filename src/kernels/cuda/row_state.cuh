// One query's statistics, gathered in a single sweep of the keys by an online softmax.
//
// A weight is 2^(score - maximum) / total, but the row's maximum and total are known only after the
// last key. So the sums are of *probabilities*: 2^(score - the maximum so far). When the maximum
// rises, every sum shrinks by the same factor, and at the end each is divided by the total. The
// entropy fits this scheme too, as it follows from the total and the sum of probability * exponent.
//
// A *span* of keys never crosses the end of a frame. Most spans then need only their sum, and
// single keys' positions matter only in the query's own frame and beside its tube.
#pragma once

#include <cfloat>

#include "kernels/cuda/masks.cuh"

namespace headscope::cuda {

inline constexpr int kOffGrid = -1;

struct GridIndex {
  int frame = kOffGrid;
  int offset = 0;  ///< Within the frame.
};

HEADSCOPE_DEVICE GridIndex grid_place(const Grid& grid, int token) {
  const int place = token - grid.first;
  if (place < 0 || place >= grid.tokens) return {};
  return {place / grid.frame_tokens, place % grid.frame_tokens};
}

/// Keys of one frame, or extra ones. A query then needs a key's own position only in the tiles of
/// its frame and in those beside its tube; of the others it needs just the sum.
struct KeySpan : Span {
  GridIndex place;
};

HEADSCOPE_DEVICE KeySpan key_span_from(const KernelCall& call, int first) {
  const GridIndex place = grid_place(call.grid, first);
  int left = call.grid.frame_tokens - place.offset;
  if (place.frame == kOffGrid)
    left = (first < call.grid.first ? call.grid.first : call.keys) - first;
  return {{first, least(left, kTileTokens)}, place};
}

struct Point {
  HEADSCOPE_DEVICE Point(const Grid& grid, int offset)
      : row(static_cast<int>(static_cast<uint32_t>(offset) * grid.column_inverse >> 32)),
        column(offset - row * grid.columns) {}

  int row;
  int column;
};

/// A weighted mean and the squares about it, updated as Welford and Chan do.
struct Moments {
  float weight = 0;
  float mean = 0;
  float squares = 0;

  HEADSCOPE_DEVICE void add(float more_weight, float value) {
    const float step = value - mean;
    const float share = more_weight * fast_inverse(fmaxf(weight + more_weight, FLT_MIN));
    mean += step * share;
    squares += step * step * share * weight;
    weight += more_weight;
  }

  HEADSCOPE_DEVICE void scale(float factor) {
    weight *= factor;
    squares *= factor;
  }

  HEADSCOPE_DEVICE void join_quad() {
#pragma unroll
    for (int distance = 1; distance <= 2; distance *= 2) {
      const Moments other = {shuffle_xor(weight, distance), shuffle_xor(mean, distance),
                             shuffle_xor(squares, distance)};
      add(other.weight, other.mean);
      squares += other.squares;
    }
  }

  HEADSCOPE_DEVICE void store(float* mean_out, float* variance_out) const {
    *mean_out = weight > 0 ? mean : 0;
    *variance_out = squares * fast_inverse(fmaxf(weight, FLT_MIN));
  }
};

/// One lane's share of a query's sums. `row_max` is the same in all lanes of its quad.
struct RowState {
  GridIndex place;
  float row_max = kExcluded;
  float total = 0;
  float moment = 0;  ///< Of probability * (score - row_max), which gives the entropy.
  float extra = 0;
  float temporal = 0;
  float tube = 0;
  Moments frames;
  Moments own_frame;

  /// Turns the scores into probabilities. Returns the factor by which earlier sums have shrunk.
  HEADSCOPE_DEVICE float add(ScoreRow& scores, const Grid& grid, const KeySpan& span) {
    const float factor = raise_max(scores);
    float mass = 0;
    float tile_moment = 0;
#pragma unroll
    for (float& score : scores) {
      const float exponent = score - row_max;
      score = fast_exp2(exponent);
      mass += score;
      tile_moment += score * exponent;
    }
    total += mass;
    moment += tile_moment;
    if (place.frame != kOffGrid) add_positions(scores, mass, grid, span);
    return factor;
  }

  HEADSCOPE_DEVICE void join_quad() {
    total = quad_sum(total);
    moment = quad_sum(moment);
    extra = quad_sum(extra);
    temporal = quad_sum(temporal);
    tube = quad_sum(tube);
    frames.join_quad();
    own_frame.join_quad();
  }

  /// `values` is the row's entry in the first column.
  HEADSCOPE_DEVICE void store_positions(float* values, int64_t column_stride) const {
    const float inverse = fast_inverse(total);
    values[kRowSpatial * column_stride] = own_frame.weight * inverse;
    values[kRowTemporal * column_stride] = temporal * inverse;
    values[kRowExtra * column_stride] = extra * inverse;
    values[kRowTube * column_stride] = tube * inverse;
    frames.store(values + kRowFrameMean * column_stride,
                 values + kRowFrameVariance * column_stride);
    own_frame.store(values + kRowDistanceMean * column_stride,
                    values + kRowDistanceVariance * column_stride);
  }

 private:
  HEADSCOPE_DEVICE float raise_max(const ScoreRow& scores) {
    float highest = row_max;
#pragma unroll
    for (const float score : scores) {
      highest = fmaxf(highest, score);
    }
    highest = quad_max(highest);
    const float drop = row_max - highest;
    const float factor = fast_exp2(drop);
    row_max = highest;
    total *= factor;
    moment = moment * factor + drop * total;
    extra *= factor;
    temporal *= factor;
    tube *= factor;
    frames.scale(factor);
    own_frame.scale(factor);
    return factor;
  }

  HEADSCOPE_DEVICE void add_positions(const ScoreRow& probabilities, float mass, const Grid& grid,
                                      const KeySpan& span) {
    if (span.place.frame == kOffGrid) {
      extra += mass;
      return;
    }
    const int first = span.place.offset + swept_place(0);
    frames.add(mass, fabsf(static_cast<float>(span.place.frame - place.frame)));
    if (span.place.frame == place.frame) {
      add_own_frame(probabilities, grid, first);
      return;
    }
    temporal += mass;
    const int ahead = span.place.offset - place.offset;
    const int reach = grid.columns + 1;
    if (ahead <= reach && ahead + span.count > -reach) add_tube(probabilities, grid, first);
  }

  HEADSCOPE_DEVICE void add_own_frame(const ScoreRow& probabilities, const Grid& grid, int first) {
    const Point own(grid, place.offset);
#pragma unroll
    for (int column = 0; column < kLaneColumns; ++column) {
      const Point key(grid, first + column_step(column));
      const auto down = static_cast<float>(key.row - own.row);
      const auto across = static_cast<float>(key.column - own.column);
      own_frame.add(probabilities[column], fast_sqrt(down * down + across * across));
    }
  }

  HEADSCOPE_DEVICE void add_tube(const ScoreRow& probabilities, const Grid& grid, int first) {
    const Point own(grid, place.offset);
#pragma unroll
    for (int column = 0; column < kLaneColumns; ++column) {
      const Point key(grid, first + column_step(column));
      if (abs(key.row - own.row) <= 1 && abs(key.column - own.column) <= 1)
        tube += probabilities[column];
    }
  }
};

}  // namespace headscope::cuda
