// Tiles of tokens, and their products on the tensor cores.
//
// A block of four warps holds some tokens in registers, and sweeps the other side's past them, 64
// at a time. The held tokens come in bands of 64, of which each warp has 16.
#pragma once

#include <cmath>
#include <limits>

#include "kernels/cuda/kernel_call.h"
#include "kernels/cuda/warp.cuh"

namespace headscope::cuda {

inline constexpr int kLanes = 32;
inline constexpr int kWarps = 4;
inline constexpr int kBlockThreads = kWarps * kLanes;
inline constexpr int kWarpRows = kTileTokens / kWarps;

/// Of a row's 64 scores, each lane of a quad has this many.
inline constexpr int kLaneColumns = kTileTokens / 4;

// With MSVC, the macros and the tests of <cmath> are not usable in device code.
inline constexpr float kInfinite = std::numeric_limits<float>::infinity();
inline constexpr float kNotANumber = std::numeric_limits<float>::quiet_NaN();

/// The score of a key that is left out. It is finite, so that only bad input makes a NaN.
inline constexpr float kExcluded = -1e30F;

HEADSCOPE_DEVICE int lane_index() {
  return thread_index() % kLanes;
}

HEADSCOPE_DEVICE int warp_index() {
  return thread_index() / kLanes;
}

HEADSCOPE_DEVICE int least(int a, int b) {
  return a < b ? a : b;
}

HEADSCOPE_DEVICE int index_at(const Indices& indices, int place) {
  return indices.listed != nullptr ? indices.listed[place] : place;
}

/// Which of the block's held tokens a lane's row is. A lane has two rows in each band.
HEADSCOPE_DEVICE int held_place(int row) {
  return row / 2 * kTileTokens + warp_index() * kWarpRows + row % 2 * 8 + lane_index() / 4;
}

/// Which token of a tile, or which channel of an output, a lane's column is.
HEADSCOPE_DEVICE int swept_place(int column) {
  return column / 2 * 8 + lane_index() % 4 * 2 + column % 2;
}

HEADSCOPE_DEVICE float quad_sum(float value) {
  value += shuffle_xor(value, 1);
  return value + shuffle_xor(value, 2);
}

HEADSCOPE_DEVICE float quad_max(float value) {
  value = fmaxf(value, shuffle_xor(value, 1));
  return fmaxf(value, shuffle_xor(value, 2));
}

/// Up to a tile of neighbouring places in a list of tokens.
struct Span {
  int first = 0;
  int count = 0;
};

/// Some tokens of one head of q, k or v.
struct Tokens {
  HEADSCOPE_DEVICE Tokens(const Operand& operand, int batch, int head, Indices chosen)
      : data(operand.data + batch * operand.batch_stride +
             head / operand.group * operand.head_stride),
        stride(operand.token_stride),
        indices(chosen) {}

  [[nodiscard]] HEADSCOPE_DEVICE Span span_from(int first) const {
    return {first, least(kTileTokens, indices.count - first)};
  }

  const uint16_t* data;
  int64_t stride;
  Indices indices;
};

/// In shared memory. The padding puts the eight rows of a matrix into different banks.
template <int kDim>
struct Tile {
  std::array<std::array<uint16_t, kDim + 8>, kTileTokens> tokens;

  /// Starts the copy. Past the end of the list, its last token repeats.
  HEADSCOPE_DEVICE void fetch(const Tokens& source, int first) {
    constexpr int kPieces = kDim / 8;
    const int channel = thread_index() % kPieces * 8;
#pragma unroll
    for (int step = 0; step < kTileTokens; step += kBlockThreads / kPieces) {
      const int place = step + thread_index() / kPieces;
      const int token = index_at(source.indices, least(first + place, source.indices.count - 1));
      copy_async(&tokens[place][channel], source.data + token * source.stride + channel);
    }
  }
};

using ScoreRow = std::array<float, kLaneColumns>;

template <int kBands>
using Scores = std::array<ScoreRow, 2 * kBands>;

/// A warp's held tokens. With two bands, each value read from shared memory is used twice.
template <DType kType, int kDim, int kBands>
class Held {
 public:
  /// Passes through `tiles`, which are free again on return.
  HEADSCOPE_DEVICE Held(const Tokens& source, int first, Tile<kDim>* tiles) {
#pragma unroll
    for (int band = 0; band < kBands; ++band) {
      tiles[band].fetch(source, first + band * kTileTokens);
    }
    wait_for_copies();
    sync_block();
    const int place = warp_index() * kWarpRows + lane_index() % 16;
#pragma unroll
    for (int band = 0; band < kBands; ++band) {
#pragma unroll
      for (int step = 0; step < kSteps; ++step) {
        const int channel = step * 16 + lane_index() / 16 * 8;
        fragments_[band][step] = load_matrices<false>(&tiles[band].tokens[place][channel]);
      }
    }
    sync_block();
  }

  [[nodiscard]] HEADSCOPE_DEVICE Scores<kBands> times(const Tile<kDim>& tile, float scale) const {
    Scores<kBands> scores{};
    const int lane = lane_index();
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
#pragma unroll
      for (int group = 0; group < kTileTokens / 16; ++group) {
        const int place = group * 16 + lane / 16 * 8 + lane % 8;
        const auto b = load_matrices<false>(&tile.tokens[place][step * 16 + lane / 8 % 2 * 8]);
#pragma unroll
        for (int band = 0; band < kBands; ++band) {
          float* upper = &scores[2 * band][4 * group];
          float* lower = &scores[2 * band + 1][4 * group];
          multiply_add<kType>(fragments_[band][step], b[0], b[1], upper, lower);
          multiply_add<kType>(fragments_[band][step], b[2], b[3], upper + 2, lower + 2);
        }
      }
    }
#pragma unroll
    for (ScoreRow& row : scores) {
#pragma unroll
      for (float& score : row) {
        score *= scale;
      }
    }
    return scores;
  }

 private:
  static constexpr int kSteps = kDim / 16;
  std::array<std::array<std::array<uint32_t, 4>, kSteps>, kBands> fragments_;
};

template <int kBands>
HEADSCOPE_DEVICE void exclude_past(int count, Scores<kBands>& scores) {
  if (count == kTileTokens) return;
#pragma unroll
  for (int column = 0; column < kLaneColumns; ++column) {
#pragma unroll
    for (ScoreRow& row : scores) {
      if (swept_place(column) >= count) row[column] = kExcluded;
    }
  }
}

/// One band's weighted sum of values.
template <DType kType, int kDim>
struct Output {
  std::array<std::array<float, kDim / 4>, 2> rows{};

  HEADSCOPE_DEVICE void scale(int row, float factor) {
#pragma unroll
    for (float& value : rows[row]) {
      value *= factor;
    }
  }

  /// The scores' layout is that of a left operand, so the weights stay in their registers.
  HEADSCOPE_DEVICE void add(const Scores<1>& weights, const Tile<kDim>& values) {
#pragma unroll
    for (int group = 0; group < kTileTokens / 16; ++group) {
      const float* upper = &weights[0][4 * group];
      const float* lower = &weights[1][4 * group];
      const std::array<uint32_t, 4> a = {
          pack<kType>(upper[0], upper[1]), pack<kType>(lower[0], lower[1]),
          pack<kType>(upper[2], upper[3]), pack<kType>(lower[2], lower[3])};
      const int place = group * 16 + lane_index() % 16;
#pragma unroll
      for (int step = 0; step < kDim / 16; ++step) {
        const auto b =
            load_matrices<true>(&values.tokens[place][step * 16 + lane_index() / 16 * 8]);
        multiply_add<kType>(a, b[0], b[1], &rows[0][4 * step], &rows[1][4 * step]);
        multiply_add<kType>(a, b[2], b[3], &rows[0][4 * step + 2], &rows[1][4 * step + 2]);
      }
    }
  }

  HEADSCOPE_DEVICE void store(int row, uint16_t* token) const {
#pragma unroll
    for (int column = 0; column < kDim / 4; column += 2) {
      auto* pair = reinterpret_cast<uint32_t*>(token + swept_place(column));
      *pair = pack<kType>(rows[row][column], rows[row][column + 1]);
    }
  }
};

/// Visits each span in one of two stages of shared memory, while the next is fetched into the
/// other.
template <typename SpanFrom, typename Fetch, typename Visit>
HEADSCOPE_DEVICE void sweep(SpanFrom span_from, Fetch fetch, Visit visit) {
  auto span = span_from(0);
  if (span.count > 0) fetch(0, span.first);
  for (int stage = 0; span.count > 0; stage ^= 1) {
    wait_for_copies();
    sync_block();  // This stage has arrived, and no warp still reads the other.
    const auto next = span_from(span.first + span.count);
    if (next.count > 0) fetch(stage ^ 1, next.first);
    visit(stage, span);
    span = next;
  }
}

}  // namespace headscope::cuda
