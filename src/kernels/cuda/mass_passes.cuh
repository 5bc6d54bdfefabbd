// The passes that follow row_pass.cuh. Each query's total is known by now, so a weight is simply
// 2^(score - log2 total), with no running maximum.
//
// The key map is a sum over queries, which the row pass has spread over many blocks. Adding to it
// from there would take atomics, whose order varies. So `KeyMassPass` swaps the roles: a block
// holds 128 keys and sweeps the queries, and each key's sum stays in one quad's registers. That
// costs a second product of q and k, and gives the same bits every time.
//
// `KeySetPass` holds queries again, and sweeps only the keys of the sink and of each probe.
#pragma once

#include "kernels/cuda/masks.cuh"

namespace headscope::cuda {

HEADSCOPE_DEVICE const float* log_totals_of(const KernelCall& call, const HeadIndex& at) {
  return call.statistics.log_totals + at.flat * call.statistics.padded_rows;
}

/// The key map: a block holds keys and sweeps the queries.
template <DType kType, int kDim, bool kIsMasked>
struct KeyMassPass {
  static constexpr int kBands = 2;
  static constexpr int kRows = 2 * kBands;
  static constexpr int kBlockTokens = kBands * kTileTokens;
  using Memory = Shared<kDim>;
  static constexpr int kSharedBytes = Memory::bytes(kIsMasked);
  using Masses = std::array<float, kRows>;

  HEADSCOPE_DEVICE static void run(const KernelCall& call) {
    const HeadIndex at(call);
    const int first_key = static_cast<int>(block_index().x) * kBlockTokens;
    const Indices all_keys = {nullptr, call.keys};
    const Tokens queries(call.q, at.batch, at.head, call.queries);
    const float* const log_totals = log_totals_of(call, at);
    Tile<kDim>* const tiles = Memory::tiles();
    if constexpr (kIsMasked) load_block_mask<false>(call, at, first_key, Memory::mask());
    const RegisterTile<kType, kDim, kBands> keys(Tokens(call.k, at.batch, at.head, all_keys),
                                                 first_key, tiles);
    Masses masses{};

    const auto any_span = [&](int first) { return queries.span_from(first); };
    const auto span_from = [&](int first) {
      if constexpr (!kIsMasked) return any_span(first);
      return live_span<false, kBands>(call.mask, Memory::mask(), any_span, first);
    };
    const auto visit = [&](const Tile<kDim>& tile, const Span& span) {
      Scores<kBands> scores = keys.times(tile);
      const float* const logs = log_totals + span.first + swept_place(0);
      float scale = call.scale;
      if (kIsMasked && span.is_biased()) {
        const bool is_done =
            span.is_in_table() &&
            add_from_table(scores, scale, logs, Memory::mask(), span.first, masses);
        if (is_done) return;
        apply_any_mask<false, kBands>(call, all_keys, first_key, span, Memory::mask_stage(),
                                      scores);
        scale = 1;
      }
#pragma unroll
      for (int row = 0; row < kRows; ++row) {
        float mass = 0;
#pragma unroll
        for (int column = 0; column < kLaneColumns; ++column) {
          mass += fast_exp2(scores[row][column] * scale - logs[column_step(column)]);
        }
        masses[row] += mass;
      }
    };
    sweep(queries, tiles, span_from, visit);

#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      const float mass = quad_sum(masses[row]);
      const int key = first_key + held_place<kBands>(row);
      if (key >= call.keys || lane_index() % 4 != 0) continue;
      float& out = call.statistics.key_mass[at.flat * call.keys + key];
      out = call.statistics.first_row > 0 ? out + mass : mass;
    }
  }

 private:
  /// As a factor, the mask costs no more arithmetic than the plain sum. Fails if the exponential of
  /// a masked key overflows before its factor can bring it down.
  HEADSCOPE_DEVICE static bool add_from_table(const Scores<kBands>& products, float scale,
                                              const float* log_totals, const BlockMask& mask,
                                              int first_query, Masses& masses) {
    const uint32_t* const offsets = mask.table_offsets + (first_query + swept_place(0));
    const float* const own_keys = opaque(mask.table + held_place<kBands>(0));
    Masses sums{};
#pragma unroll
    for (int pair = 0; pair < kLaneColumns; pair += 2) {
      const auto starts = Packet<uint32_t, 2>::at(offsets + column_step(pair));
      const auto logs = Packet<float, 2>::at(log_totals + column_step(pair));
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const auto weights = Packet<float, kRows>::at(own_keys + starts.values[i]);
#pragma unroll
        for (int row = 0; row < kRows; ++row) {
          const float power = fast_exp2(products[row][pair + i] * scale - logs.values[i]);
          sums[row] += power * weights.values[row];
        }
      }
    }
    if (!(sums[0] + sums[1] + sums[2] + sums[3] < kInfinite)) return false;
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      masses[row] += sums[row] * fast_exp2(-kWeightShift);
    }
    return true;
  }
};

/// The sink and the probes: a block holds queries and sweeps only the keys of each set.
template <DType kType, int kDim>
struct KeySetPass {
  static constexpr int kBlockTokens = kTileTokens;
  using Memory = Shared<kDim>;
  static constexpr int kSharedBytes = Memory::bytes(true);

  HEADSCOPE_DEVICE static void run(const KernelCall& call) {
    const HeadIndex at(call);
    const int first_row = static_cast<int>(block_index().x) * kBlockTokens;
    const RegisterTile<kType, kDim, 1> queries(Tokens(call.q, at.batch, at.head, call.queries),
                                               first_row, Memory::tiles());
    const Statistics& out = call.statistics;
    const KeySets& sets = call.key_sets;
    for (int set = 0; set < sets.count; ++set) {
      const Indices keys = {sets.keys + sets.starts[set], sets.starts[set + 1] - sets.starts[set]};
      const std::array<float, 2> masses = masses_on(keys, call, at, queries, first_row);
      const int column = set == 0 ? kRowSink : out.columns - sets.count + set;
#pragma unroll
      for (int row = 0; row < 2; ++row) {
        const float mass = quad_sum(masses[row]);
        const int place = first_row + held_place<1>(row);
        if (place >= call.queries.count || lane_index() % 4 != 0) continue;
        out.values[(at.flat * out.columns + column) * out.all_rows + out.first_row + place] = mass;
      }
      sync_block();  // The next set starts in the stage that this one may have ended in.
    }
  }

 private:
  HEADSCOPE_DEVICE static std::array<float, 2> masses_on(
      const Indices& set, const KernelCall& call, const HeadIndex& at,
      const RegisterTile<kType, kDim, 1>& queries, int first_row) {
    const Tokens keys(call.k, at.batch, at.head, set);
    std::array<float, 2> masses{};
    const auto visit = [&](const Tile<kDim>& tile, const Span& span) {
      Scores<1> scores = queries.times(tile);
      if (call.mask.row_maxima != nullptr) {
        apply_any_mask<true, 1>(call, set, first_row, span, Memory::mask_stage(), scores);
      } else {
        scale_by<1>(call.scale, scores);
        exclude_past<1>(span.count, scores);
      }
#pragma unroll
      for (int row = 0; row < 2; ++row) {
        const float log_total = log_totals_of(call, at)[first_row + held_place<1>(row)];
#pragma unroll
        for (const float score : scores[row]) {
          masses[row] += fast_exp2(score - log_total);
        }
      }
    };
    sweep(
        keys, Memory::tiles(), [&](int first) { return keys.span_from(first); }, visit);
    return masses;
  }
};

}  // namespace headscope::cuda
