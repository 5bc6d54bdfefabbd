// One query's statistics, which stream with the online softmax.
#pragma once

#include <cfloat>

#include "kernels/cuda/masks.cuh"

namespace headscope::cuda {

inline constexpr int kOffGrid = -1;

struct GridPlace {
  int frame = kOffGrid;
  int offset = 0;  ///< Within the frame.
};

HEADSCOPE_DEVICE GridPlace grid_place(const Grid& grid, int token) {
  const int place = token - grid.first;
  if (place < 0 || place >= grid.tokens) return {};
  return {place / grid.frame_tokens, place % grid.frame_tokens};
}

/// Keys of one frame, or extra ones. A query then needs a key's own position only in the tiles of
/// its frame and in those beside its tube; of the others it needs just the sum.
struct KeySpan : Span {
  GridPlace place;
};

HEADSCOPE_DEVICE KeySpan key_span_from(const KernelCall& call, int first) {
  const GridPlace place = grid_place(call.grid, first);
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

/// One lane's share. The sums are of powers, 2^(score - peak), and the peak is the quad's.
struct RowState {
  GridPlace place;
  float peak = kExcluded;
  float total = 0;
  float moment = 0;  ///< Of power * (score - peak), which gives the entropy.
  float extra = 0;
  float temporal = 0;
  float tube = 0;
  Moments frames;
  Moments own_frame;

  /// Turns the scores into powers. Returns the factor by which earlier sums have shrunk.
  HEADSCOPE_DEVICE float add(ScoreRow& scores, const Grid& grid, const KeySpan& span) {
    const float factor = raise_peak(scores);
    float mass = 0;
    float tile_moment = 0;
#pragma unroll
    for (float& score : scores) {
      const float exponent = score - peak;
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
  HEADSCOPE_DEVICE float raise_peak(const ScoreRow& scores) {
    float highest = peak;
#pragma unroll
    for (const float score : scores) {
      highest = fmaxf(highest, score);
    }
    highest = quad_max(highest);
    const float drop = peak - highest;
    const float factor = fast_exp2(drop);
    peak = highest;
    total *= factor;
    moment = moment * factor + drop * total;
    extra *= factor;
    temporal *= factor;
    tube *= factor;
    frames.scale(factor);
    own_frame.scale(factor);
    return factor;
  }

  HEADSCOPE_DEVICE void add_positions(const ScoreRow& powers, float mass, const Grid& grid,
                                      const KeySpan& span) {
    if (span.place.frame == kOffGrid) {
      extra += mass;
      return;
    }
    frames.add(mass, fabsf(static_cast<float>(span.place.frame - place.frame)));
    if (span.place.frame == place.frame) {
      add_own_frame(powers, grid, span.place.offset);
      return;
    }
    temporal += mass;
    const int ahead = span.place.offset - place.offset;
    const int reach = grid.columns + 1;
    if (ahead <= reach && ahead + span.count > -reach) add_tube(powers, grid, span.place.offset);
  }

  HEADSCOPE_DEVICE void add_own_frame(const ScoreRow& powers, const Grid& grid, int first) {
    const Point own(grid, place.offset);
#pragma unroll
    for (int column = 0; column < kLaneColumns; ++column) {
      const Point key(grid, first + swept_place(column));
      const auto down = static_cast<float>(key.row - own.row);
      const auto across = static_cast<float>(key.column - own.column);
      own_frame.add(powers[column], fast_sqrt(down * down + across * across));
    }
  }

  HEADSCOPE_DEVICE void add_tube(const ScoreRow& powers, const Grid& grid, int first) {
    const Point own(grid, place.offset);
#pragma unroll
    for (int column = 0; column < kLaneColumns; ++column) {
      const Point key(grid, first + swept_place(column));
      if (abs(key.row - own.row) <= 1 && abs(key.column - own.column) <= 1) tube += powers[column];
    }
  }
};

}  // namespace headscope::cuda
