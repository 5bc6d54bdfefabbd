// Tiles of tokens, and their products on the tensor cores. block.cuh defines warp, lane and quad.
//
// Every pass over scores works alike. A block *holds* 64 or 128 tokens of one side in its
// registers: one or two *bands* of 64. It then *sweeps* the other side's tokens past them, a *tile*
// of 64 at a time. Tiles go through shared memory, where one is being fetched while the other is
// multiplied.
//
// The 64 x 64 scores of a band and a tile never leave the registers. A warp has 16 of those rows, a
// quad two, and each of its lanes 16 of their 64 columns. `held_place` and `swept_place` say which.
#pragma once

#include "kernels/cuda/block.cuh"

namespace headscope::cuda {

/// Of a row's 64 scores, each lane of a quad has this many.
inline constexpr int kLaneColumns = kTileTokens / 4;

/// The score of a key that is left out. It is finite, so that only bad input makes a NaN.
inline constexpr float kExcluded = -1e30F;

/// Which of the block's held tokens a row of one of a warp's quads is. A quad's rows are
/// neighbours, so that one load gets their biases.
template <int kBands>
HEADSCOPE_DEVICE int held_place(int row, int quad = lane_index() / 4) {
  return (warp_index() * 8 + quad) * 2 * kBands + row;
}

/// How far a lane's column lies from its first.
HEADSCOPE_DEVICE int column_step(int column) {
  return column / 2 * 8 + column % 2;
}

/// Which token of a tile, or which channel of an output, a lane's column is.
HEADSCOPE_DEVICE int swept_place(int column) {
  return lane_index() % 4 * 2 + column_step(column);
}

/// Up to a tile of neighbouring places in a list of tokens.
struct Span {
  int first = 0;
  int count = 0;
  uint32_t mask_traits = 0;

  [[nodiscard]] HEADSCOPE_DEVICE bool is_biased() const {
    return (mask_traits & MaskTile::kBiased) != 0;
  }

  [[nodiscard]] HEADSCOPE_DEVICE bool is_in_table() const {
    return (mask_traits & MaskTile::kOutsideTable) == 0;
  }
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

  [[nodiscard]] HEADSCOPE_DEVICE const uint16_t* at(int place) const {
    return data + index_at(indices, place) * stride;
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
      const uint16_t* const token = source.at(least(first + place, source.indices.count - 1));
      copy_async(&tokens[place][channel], token + channel);
    }
  }
};

using ScoreRow = std::array<float, kLaneColumns>;

template <int kBands>
using Scores = std::array<ScoreRow, 2 * kBands>;

/// A warp's held tokens. With two bands, each value read from shared memory is used twice.
template <DType kType, int kDim, int kBands>
class RegisterTile {
 public:
  /// Passes through `tiles`, which are free again on return.
  HEADSCOPE_DEVICE RegisterTile(const Tokens& source, int first, Tile<kDim>* tiles) {
#pragma unroll
    for (int band = 0; band < kBands; ++band) {
      tiles[band].fetch(source, first + band * kTileTokens);
    }
    wait_for_copies();
    sync_block();
#pragma unroll
    for (int band = 0; band < kBands; ++band) {
      const int place = held_place<kBands>(2 * band + lane_index() / 8 % 2, lane_index() % 8);
      const auto& token = tiles[place / kTileTokens].tokens[place % kTileTokens];
#pragma unroll
      for (int step = 0; step < kSteps; ++step) {
        const int channel = step * 16 + lane_index() / 16 * 8;
        fragments_[band][step] = load_matrices<false>(&token[channel]);
      }
    }
    sync_block();
  }

  [[nodiscard]] HEADSCOPE_DEVICE Scores<kBands> times(const Tile<kDim>& tile) const {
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
    return scores;
  }

 private:
  static constexpr int kSteps = kDim / 16;
  std::array<std::array<std::array<uint32_t, 4>, kSteps>, kBands> fragments_;
};

template <int kBands>
HEADSCOPE_DEVICE void scale_by(float scale, Scores<kBands>& scores) {
#pragma unroll
  for (ScoreRow& row : scores) {
#pragma unroll
    for (float& score : row) {
      score *= scale;
    }
  }
}

template <int kBands>
HEADSCOPE_DEVICE void exclude_past(int count, Scores<kBands>& scores) {
  if (count == kTileTokens) return;
  const int own_count = count - swept_place(0);
#pragma unroll
  for (int column = 0; column < kLaneColumns; ++column) {
#pragma unroll
    for (ScoreRow& row : scores) {
      if (column_step(column) >= own_count) row[column] = kExcluded;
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

/// Visits each span in one of two tiles, while the next is fetched into the other.
template <int kDim, typename SpanFrom, typename Visit>
HEADSCOPE_DEVICE void sweep(const Tokens& tokens, Tile<kDim>* tiles, SpanFrom span_from,
                            Visit visit) {
  auto span = span_from(0);
  if (span.count > 0) tiles[0].fetch(tokens, span.first);
  for (int stage = 0; span.count > 0; stage ^= 1) {
    const auto next = span_from(span.first + span.count);
    wait_for_copies();
    sync_block();  // This tile has arrived, and no warp still reads the other.
    if (next.count > 0) tiles[stage ^ 1].fetch(tokens, next.first);
    visit(tiles[stage], span);
    span = next;
  }
}

/// The same with a tile for keys and one for values, each fetched while the other is multiplied.
/// Two of each would leave room for only one block on a multiprocessor of a consumer GPU.
template <int kDim, typename SpanFrom, typename Score, typename Visit>
HEADSCOPE_DEVICE void sweep_with_values(const Tokens& keys, const Tokens& values, Tile<kDim>* tiles,
                                        SpanFrom span_from, Score score, Visit visit) {
  auto span = span_from(0);
  if (span.count > 0) tiles[0].fetch(keys, span.first);
  while (span.count > 0) {
    const auto next = span_from(span.first + span.count);
    wait_for_copies();
    sync_block();
    tiles[1].fetch(values, span.first);
    auto scores = score(tiles[0]);
    wait_for_copies();
    sync_block();
    if (next.count > 0) tiles[0].fetch(keys, next.first);
    visit(scores, tiles[1], span);
    span = next;
  }
}

}  // namespace headscope::cuda
