// The passes that prepare a mask of any dtype and strides for masks.cuh:
//
// 1. `LengthPass` bounds each head's scores, which says how low a bias must be to leave no weight.
// 2. `MaskRowPass` finds each row's maximum, and a hash of the row: its *fingerprint*.
// 3. `MaskTablePass` copies the first rows with distinct fingerprints into the table.
// 4. `MaskTilePass` notes each tile's highest bias, and whether it is all 0 or matches the table.
//
// They read the mask twice, however many heads share it. The host never learns what they found, so
// it never waits.
#pragma once

#include "kernels/cuda/masks.cuh"

namespace headscope::cuda {

/// The longest query and key of each head, which bound its scores. A thread takes whole tokens.
struct LengthPass {
  static constexpr int kSharedBytes = 0;
  static constexpr int kBlocks = 2 * kLengthParts / kWarps;
  static_assert(kLengthParts == kLanes, "a warp reads all the parts at once");

  HEADSCOPE_DEVICE static void run(const KernelCall& call) {
    const HeadIndex at(call);
    const int part = static_cast<int>(block_index().x) * kWarps + warp_index();
    const Tokens tokens = part < kLengthParts
                              ? Tokens(call.q, at.batch, at.head, call.queries)
                              : Tokens(call.k, at.batch, at.head, {nullptr, call.keys});
    float longest = 0;
    for (int place = part % kLengthParts * kLanes + lane_index(); place < tokens.indices.count;
         place += kLengthParts * kLanes) {
      const float squares = squared_length(call, tokens.at(place));
      longest = squares < kInfinite ? fmaxf(longest, squares) : kInfinite;
    }
    longest = warp_max(longest);
    if (lane_index() == 0) call.mask.squared_lengths[at.flat * 2 * kLengthParts + part] = longest;
  }

 private:
  HEADSCOPE_DEVICE static float squared_length(const KernelCall& call, const uint16_t* token) {
    float squares = 0;
#pragma unroll 4
    for (int channel = 0; channel < call.head_size; channel += 8) {
      const auto pairs = Packet<uint32_t, 4>::at(token + channel);
#pragma unroll
      for (const uint32_t pair : pairs.values) {
        const float first = unpack(call.dtype, static_cast<uint16_t>(pair));
        const float second = unpack(call.dtype, static_cast<uint16_t>(pair >> 16));
        squares += first * first + second * second;
      }
    }
    return squares;
  }
};

/// Each row's maximum and fingerprint, by a warp.
struct MaskRowPass {
  static constexpr int kSharedBytes = 0;

  HEADSCOPE_DEVICE static void run(const KernelCall& call) {
    const HeadIndex at(call);
    const int row = static_cast<int>(block_index().x) * kWarps + warp_index();
    if (row >= call.mask.rows) return;
    const int query = index_at(call.queries, row);
    float row_max = -kInfinite;
    uint32_t fingerprint = 0;
#pragma unroll 4
    for (int key = lane_index(); key < call.keys; key += kLanes) {
      const float bias = bias_at(call, at, query, key);
      row_max = bias < kInfinite ? fmaxf(row_max, bias) : kInfinite;
      fingerprint += scrambled(bits_of(bias) ^ key);
    }
    row_max = warp_max(row_max);
    fingerprint = warp_sum(fingerprint);
    if (lane_index() != 0) return;
    const MaskPlane plane(call.mask, at);
    plane.row_max(row) = row_max;
    plane.fingerprint(row) = fingerprint;
  }

 private:
  HEADSCOPE_DEVICE static uint32_t scrambled(uint32_t bits) {
    constexpr uint32_t kGoldenRatio = 0x9E3779B1U;
    bits = (bits ^ bits >> 16) * kGoldenRatio;
    return (bits ^ bits >> 15) * kGoldenRatio;
  }
};

/// One block puts the first rows whose fingerprints differ into the table, and points every row at
/// its likely twin there. `MaskTilePass` checks the likeness, so a collision only costs time.
struct MaskTablePass {
  static constexpr int kSharedBytes = kReductionBytes;

  HEADSCOPE_DEVICE static void run(const KernelCall& call) {
    const HeadIndex at(call);
    const Mask& mask = call.mask;
    const MaskPlane plane(mask, at);
    int listed = 0;
    for (int entry = 0; entry < mask.table_rows && listed < mask.rows; ++entry) {
      const int offset = entry * mask.padded_keys;
      const int query = index_at(call.queries, listed);
      const float row_max = plane.row_max(listed);
#pragma unroll 4
      for (int key = thread_index(); key < mask.padded_keys; key += kBlockThreads) {
        const float bias =
            relative_bias(bias_at(call, at, query, least(key, call.keys - 1)), row_max);
        plane.biases()[offset + key] = bias;
        plane.weights()[offset + key] = fast_exp2(bias + kWeightShift);
      }
      listed = block_min(claim_twins(mask, plane, entry, plane.fingerprint(listed)));
    }
  }

 private:
  /// Returns this thread's first row that no entry has claimed. Such rows point at entry 0.
  HEADSCOPE_DEVICE static int claim_twins(const Mask& mask, const MaskPlane& plane, int entry,
                                          uint32_t fingerprint) {
    uint32_t* const offsets = plane.table_offsets();
    const uint32_t first_fingerprint = plane.fingerprint(0);
    int unclaimed = mask.rows;
#pragma unroll 4
    for (int row = thread_index(); row < mask.padded_rows; row += kBlockThreads) {
      const uint32_t own = plane.fingerprint(row);
      if (entry == 0 || own == fingerprint) offsets[row] = entry * mask.padded_keys;
      if (offsets[row] == 0 && own != first_fingerprint) unclaimed = least(unclaimed, row);
    }
    return unclaimed;
  }
};

/// Describes each tile, by a warp.
struct MaskTilePass {
  static constexpr int kSharedBytes = 0;

  HEADSCOPE_DEVICE static void run(const KernelCall& call) {
    const HeadIndex at(call);
    const Mask& mask = call.mask;
    const int64_t index = int64_t{block_index().x} * kWarps + warp_index();
    const int first_row = static_cast<int>(index / mask.key_tiles) * kTileTokens;
    const int first_key = static_cast<int>(index % mask.key_tiles) * kTileTokens;
    if (first_row >= mask.rows) return;

    const MaskPlane plane(mask, at);
    MaskTile tile;
#pragma unroll 2
    for (int row = first_row; row < least(first_row + kTileTokens, mask.rows); ++row) {
      const int query = index_at(call.queries, row);
      const float row_max = plane.row_max(row);
      const float* const twin = plane.biases() + plane.table_offsets()[row];
      // The table cannot say that a row's scores are swallowed, or that it holds NaN.
      const bool is_ordinary = fabsf(row_max) < kAbsorbingBias || row_max == -kInfinite;
#pragma unroll
      for (int step = 0; step < kTileTokens; step += kLanes) {
        const int key = least(first_key + step + lane_index(), call.keys - 1);
        const float bias = relative_bias(bias_at(call, at, query, key), row_max);
        tile.highest = fmaxf(tile.highest, is_ordinary ? bias : 0);
        if (!is_ordinary || bias != 0) tile.traits |= MaskTile::kBiased;
        if (!is_ordinary || bias != twin[key]) tile.traits |= MaskTile::kOutsideTable;
      }
    }
    tile.highest = warp_max(tile.highest);
    tile.traits = across_warp(tile.traits, [](uint32_t a, uint32_t b) { return a | b; });
    if (lane_index() == 0) plane.tiles()[index] = tile;
  }
};

}  // namespace headscope::cuda
