// How a block applies a mask. A mask is a *bias* that is added to each score, and reading one bias
// for each score would cost more than the product does. But a video model's masks are mostly blocks
// of 0 or of -infinity, and have few distinct rows. So mask_passes.cuh puts up to 16 distinct rows
// into a small *table*, and sorts each tile of 64 x 64 biases into one of four kinds:
//
// - dead: no key in it can get any weight, so its tokens are not even fetched;
// - kept: every bias is 0, so the mask is not read;
// - in the table: the biases come from there, with one load for each score, or for four;
// - anything else: the mask is read as the caller gave it, which is several times slower.
#pragma once

#include "kernels/cuda/tiles.cuh"
#include "kernels/row_columns.h"

namespace headscope::cuda {

inline constexpr float kLog2E = 1.44269504F;

HEADSCOPE_DEVICE float bias_at(const KernelCall& call, const HeadIndex& at, int query, int key) {
  const Mask& mask = call.mask;
  if (mask.causal && key > call.query_offset + query) return -kInfinite;
  if (mask.data == nullptr) return 0;
  const int64_t index = at.batch * mask.batch_stride + at.head * mask.head_stride +
                        query * mask.query_stride + key * mask.key_stride;
  if (mask.dtype == DType::kFloat32) return static_cast<const float*>(mask.data)[index];
  if (mask.dtype == DType::kBool) {
    return static_cast<const uint8_t*>(mask.data)[index] != 0 ? 0 : -kInfinite;
  }
  return unpack(mask.dtype, static_cast<const uint16_t*>(mask.data)[index]);
}

/// In base 2. Taking the maximum off a mask row changes no weight, and keeps a bias such as -10000
/// on every key from rounding the scores away.
HEADSCOPE_DEVICE float relative_bias(float bias, float row_max) {
  return fmaxf((bias - row_max) * kLog2E, kExcluded);
}

/// The table's weights are 2 to the power of the bias and this. One that is 0 then stands for a
/// bias that no finite exponential makes up for.
inline constexpr float kWeightShift = 48;

/// The prepared arrays of one batch row and head.
class MaskPlane {
 public:
  HEADSCOPE_DEVICE MaskPlane(const Mask& mask, const HeadIndex& at)
      : mask_(mask),
        index_(least(at.batch, mask.batches - 1) * int64_t{mask.heads} +
               least(at.place, mask.heads - 1)) {}

  [[nodiscard]] HEADSCOPE_DEVICE float& row_max(int row) const {
    return mask_.row_maxima[index_ * mask_.rows + least(row, mask_.rows - 1)];
  }

  [[nodiscard]] HEADSCOPE_DEVICE uint32_t& fingerprint(int row) const {
    return mask_.fingerprints[index_ * mask_.rows + least(row, mask_.rows - 1)];
  }

  [[nodiscard]] HEADSCOPE_DEVICE uint32_t* table_offsets() const {
    return mask_.table_offsets + index_ * mask_.padded_rows;
  }

  [[nodiscard]] HEADSCOPE_DEVICE float* biases() const { return mask_.biases + table_start(); }

  [[nodiscard]] HEADSCOPE_DEVICE float* weights() const { return mask_.weights + table_start(); }

  [[nodiscard]] HEADSCOPE_DEVICE MaskTile* tiles() const {
    return mask_.tiles + index_ * mask_.row_tiles * mask_.key_tiles;
  }

 private:
  [[nodiscard]] HEADSCOPE_DEVICE int64_t table_start() const {
    return index_ * mask_.table_rows * mask_.padded_keys;
  }

  const Mask& mask_;
  int64_t index_;
};

/// A row of scores for each thread, which a loop that is not unrolled can index.
using MaskStage = std::array<std::array<float, kBlockThreads>, kLaneColumns>;

/// What a block needs of its mask for each tile. It lies in shared memory, as the registers are
/// full, and working it out again would take a tenth of the loop.
struct alignas(16) BlockMask {
  const float* table;  ///< Biases if the block holds queries, and weights if it holds keys.
  const uint32_t* table_offsets;
  std::array<const MaskTile*, 2> tiles;  ///< The first of each band.
  float negligible;                      ///< The bias below which a key is dead.
};

/// Two tiles, and then the mask's part, if there is one.
template <int kDim>
struct Shared {
  static constexpr int bytes(bool is_masked) {
    return 2 * sizeof(Tile<kDim>) + (is_masked ? sizeof(MaskStage) + sizeof(BlockMask) : 0);
  }

  HEADSCOPE_DEVICE static Tile<kDim>* tiles() { return static_cast<Tile<kDim>*>(shared_memory()); }

  HEADSCOPE_DEVICE static MaskStage& mask_stage() {
    return *reinterpret_cast<MaskStage*>(tiles() + 2);
  }

  HEADSCOPE_DEVICE static BlockMask& mask() {
    return *reinterpret_cast<BlockMask*>(&mask_stage() + 1);
  }
};

/// Turns products into scores, reading the mask itself. `first_held` and `swept` are places in the
/// lists of queries and of `keys`.
template <bool kHoldsQueries, int kBands>
HEADSCOPE_DEVICE void apply_any_mask(const KernelCall& call, const Indices& keys, int first_held,
                                     const Span& swept, MaskStage& stage, Scores<kBands>& scores) {
  const HeadIndex at(call, opaque(block_index().z), opaque(block_index().y));
  const MaskPlane plane(call.mask, at);
#pragma unroll
  for (int own = 0; own < 2 * kBands; ++own) {
#pragma unroll
    for (int column = 0; column < kLaneColumns; ++column) {
      stage[column][thread_index()] = scores[own][column];
    }
    const int held = opaque(first_held) + held_place<kBands>(own);
#pragma unroll 1
    for (int column = 0; column < kLaneColumns; ++column) {
      float& score = stage[column][thread_index()];
      if (swept_place(column) >= swept.count) {
        score = kExcluded;
        continue;
      }
      const int other = swept.first + swept_place(column);
      const int row = least(kHoldsQueries ? held : other, call.queries.count - 1);
      const int key = index_at(keys, least(kHoldsQueries ? other : held, keys.count - 1));
      const float row_max = plane.row_max(row);
      const float bias = bias_at(call, at, index_at(call.queries, row), key);
      const float scale = fabsf(row_max) < kAbsorbingBias ? call.scale : 0;
      score = score * scale + relative_bias(bias, row_max);
    }
#pragma unroll
    for (int column = 0; column < kLaneColumns; ++column) {
      scores[own][column] = stage[column][thread_index()];
    }
  }
}

HEADSCOPE_DEVICE int tile_index(int place) {
  return static_cast<int>(static_cast<unsigned>(place) / kTileTokens);
}

/// For a block that holds queries and sweeps all keys, or the other way round. Other threads see
/// the result after a barrier.
template <bool kHoldsQueries>
HEADSCOPE_DEVICE void load_block_mask(const KernelCall& call, const HeadIndex& at, int first_held,
                                      BlockMask& out) {
  const Mask& mask = call.mask;
  const float* const lengths = mask.squared_lengths + at.flat * 2 * kLengthParts;
  const float longest_query = sqrtf(warp_max(lengths[lane_index()]));
  const float longest_key = sqrtf(warp_max(lengths[kLengthParts + lane_index()]));
  if (thread_index() != 0) return;
  const MaskPlane plane(mask, at);
  out.negligible = negligible_bias(fabsf(call.scale) * longest_query * longest_key);
  out.table = kHoldsQueries ? plane.biases() : plane.weights() + first_held;
  out.table_offsets = plane.table_offsets() + (kHoldsQueries ? first_held : 0);
#pragma unroll
  for (int band = 0; band < 2; ++band) {
    const int tiles = kHoldsQueries ? mask.row_tiles : mask.key_tiles;
    const int64_t held = least(tile_index(first_held) + band, tiles - 1);
    out.tiles[band] = plane.tiles() + (kHoldsQueries ? held * mask.key_tiles : held);
  }
}

/// Of a span's scores. Swept keys end with their frame, so they can lie in two tiles of the mask.
template <bool kHoldsQueries, int kBands>
HEADSCOPE_DEVICE MaskTile mask_tile_of(const Mask& mask, const BlockMask& own, const Span& span) {
  MaskTile joined;
  const auto join = [&](const MaskTile* tile) {
    const MaskTile more = load_global(tile);
    joined = {fmaxf(joined.highest, more.highest), joined.traits | more.traits};
  };
  const int first = tile_index(span.first);
#pragma unroll
  for (int band = 0; band < kBands; ++band) {
    if constexpr (kHoldsQueries) {
      join(own.tiles[band] + first);
      join(own.tiles[band] + tile_index(span.first + span.count - 1));
    } else {
      join(own.tiles[band] + int64_t{least(first, mask.row_tiles - 1)} * mask.key_tiles);
    }
  }
  return joined;
}

/// The first span from `first` on that is not dead, with its `mask_traits`.
template <bool kHoldsQueries, int kBands, typename SpanFrom>
HEADSCOPE_DEVICE auto live_span(const Mask& mask, const BlockMask& own, SpanFrom span_from,
                                int first) {
  while (true) {
    auto span = span_from(first);
    if (span.count <= 0) return span;
    const MaskTile tile = mask_tile_of<kHoldsQueries, kBands>(mask, own, span);
    span.mask_traits = tile.traits;
    // Input that is not finite makes `negligible` so too, and then nothing is dead.
    if (!(tile.highest < own.negligible)) return span;
    first += span.count;
  }
}

}  // namespace headscope::cuda
