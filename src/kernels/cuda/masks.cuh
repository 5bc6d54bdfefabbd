// Masks of any dtype and strides. They are applied in shared memory by a plain loop, which costs
// an unmasked call no registers and lets a warp read neighbouring keys together.
#pragma once

#include "kernels/cuda/tiles.cuh"
#include "kernels/row_columns.h"

namespace headscope::cuda {

inline constexpr float kLog2E = 1.44269504F;
inline constexpr float kLn2 = 0.69314718F;

/// The batch row and head that a block works on.
struct HeadPlace {
  HEADSCOPE_DEVICE explicit HeadPlace(const KernelCall& call)
      : batch(static_cast<int>(block_index().z)),
        place(static_cast<int>(block_index().y)),
        head(index_at(call.heads, place)),
        flat(int64_t{batch} * call.heads.count + place) {}

  int batch;
  int place;     ///< Among the heads of the call.
  int head;      ///< Among those of the tensors.
  int64_t flat;  ///< In arrays that start [batch, heads].
};

HEADSCOPE_DEVICE float bias_at(const KernelCall& call, const HeadPlace& at, int query, int key) {
  const Mask& mask = call.mask;
  if (mask.causal && key > call.query_offset + query) return -kInfinite;
  if (mask.data == nullptr) return 0;
  const int64_t index = at.batch * mask.batch_stride + at.head * mask.head_stride +
                        query * mask.query_stride + key * mask.key_stride;
  if (mask.dtype == DType::kFloat32) return static_cast<const float*>(mask.data)[index];
  if (mask.dtype == DType::kBool) {
    return static_cast<const uint8_t*>(mask.data)[index] != 0 ? 0 : -kInfinite;
  }
  const uint16_t bits = static_cast<const uint16_t*>(mask.data)[index];
  return mask.dtype == DType::kFloat16 ? unpack<DType::kFloat16>(bits)
                                       : unpack<DType::kBFloat16>(bits);
}

/// -infinity for a dead row, and +infinity for one that holds that or NaN.
HEADSCOPE_DEVICE float& mask_peak(const Mask& mask, const HeadPlace& at, int row) {
  const int64_t head =
      least(at.batch, mask.batches - 1) * int64_t{mask.heads} + least(at.place, mask.heads - 1);
  return mask.peaks[head * mask.rows + least(row, mask.rows - 1)];
}

/// A warp for each distinct row of the mask.
struct MaskPeakPass {
  static constexpr int kThreads = kBlockThreads;

  static constexpr int shared_bytes(bool /*is_masked*/) { return 0; }

  HEADSCOPE_DEVICE static void run(const KernelCall& call) {
    const HeadPlace at(call);
    const int row = static_cast<int>(block_index().x) * kWarps + warp_index();
    if (row >= call.mask.rows) return;
    const int query = index_at(call.queries, row);
    float peak = -kInfinite;
    for (int key = lane_index(); key < call.keys; key += kLanes) {
      const float bias = bias_at(call, at, query, key);
      peak = bias < kInfinite ? fmaxf(peak, bias) : kInfinite;
    }
#pragma unroll
    for (int distance = 1; distance < kLanes; distance *= 2) {
      peak = fmaxf(peak, shuffle_xor(peak, distance));
    }
    if (lane_index() == 0) mask_peak(call.mask, at, row) = peak;
  }
};

/// One warp's part of one band of scores.
using MaskStage = std::array<std::array<float, kTileTokens + 2>, kWarpRows>;

/// Two stages of tiles, and then, only if there is a mask, its stages.
template <int kDim, int kTilesPerStage>
struct Shared {
  static constexpr int kTiles = 2 * kTilesPerStage;

  static constexpr int bytes(bool is_masked) {
    return kTiles * sizeof(Tile<kDim>) + (is_masked ? kWarps * sizeof(MaskStage) : 0);
  }

  HEADSCOPE_DEVICE static Tile<kDim>* tiles() { return static_cast<Tile<kDim>*>(shared_memory()); }

  HEADSCOPE_DEVICE static MaskStage& mask_stage() {
    return reinterpret_cast<MaskStage*>(tiles() + kTiles)[warp_index()];
  }
};

/// Taking the peak off a mask row changes no weight, and keeps a bias such as -10000 on every key
/// from rounding the scores away.
HEADSCOPE_DEVICE float with_bias(float score, const KernelCall& call, const HeadPlace& at, int row,
                                 int key) {
  const float peak = mask_peak(call.mask, at, row);
  const float bias = bias_at(call, at, index_at(call.queries, row), key);
  const float factor = fabsf(peak) < kAbsorbingBias ? 1 : 0;
  return score * factor + fmaxf((bias - peak) * kLog2E, kExcluded);
}

/// `first_held` and `first_swept` are places in the lists of queries and of `keys`.
template <bool kHoldsQueries, int kBands>
HEADSCOPE_DEVICE void apply_mask(const KernelCall& call, const HeadPlace& at, const Indices& keys,
                                 int first_held, int first_swept, MaskStage& stage,
                                 Scores<kBands>& scores) {
  const int own_row = lane_index() / 4;
#pragma unroll
  for (int band = 0; band < kBands; ++band) {
#pragma unroll
    for (int column = 0; column < kLaneColumns; ++column) {
      stage[own_row][swept_place(column)] = scores[2 * band][column];
      stage[own_row + 8][swept_place(column)] = scores[2 * band + 1][column];
    }
    sync_warp();
    const int warp_first = first_held + band * kTileTokens + warp_index() * kWarpRows;
#pragma unroll 1
    for (int i = lane_index(); i < kWarpRows * kTileTokens; i += kLanes) {
      const int held = kHoldsQueries ? i / kTileTokens : i % kWarpRows;
      const int swept = kHoldsQueries ? i % kTileTokens : i / kWarpRows;
      const int row = kHoldsQueries ? warp_first + held : first_swept + swept;
      const int place = kHoldsQueries ? first_swept + swept : warp_first + held;
      const int key = index_at(keys, least(place, keys.count - 1));
      float& score = stage[held][swept];
      score = with_bias(score, call, at, least(row, call.queries.count - 1), key);
    }
    sync_warp();
#pragma unroll
    for (int column = 0; column < kLaneColumns; ++column) {
      scores[2 * band][column] = stage[own_row][swept_place(column)];
      scores[2 * band + 1][column] = stage[own_row + 8][swept_place(column)];
    }
  }
}

}  // namespace headscope::cuda
