// The main pass: FlashAttention's forward pass, which gathers each query's statistics on the way.
//
// A block holds 64 or 128 queries and sweeps all keys past them (tiles.cuh). For each tile of keys:
//
// 1. The tensor cores give the scores, and the mask is applied (masks.cuh).
// 2. Each query's online softmax turns them into probabilities, and updates its sums
//    (row_state.cuh).
// 3. If the output is wanted, it is rescaled to the new maximum, and probabilities times v are
//    added.
//
// At the end a quad joins its lanes' sums and divides them by the total. The total's logarithm is
// stored, so that later passes can turn a score straight into a weight.
#pragma once

#include "kernels/cuda/row_state.cuh"

namespace headscope::cuda {

inline constexpr float kLn2 = 0.69314718F;

template <DType kType, int kDim, bool kIsMasked, int kBands, bool kWithOutput>
struct RowPass {
  static_assert(kBands == 1 || !kWithOutput, "the output of two bands does not fit the registers");
  static constexpr int kRows = 2 * kBands;
  static constexpr int kBlockTokens = kBands * kTileTokens;
  using Memory = Shared<kDim>;
  static constexpr int kSharedBytes = Memory::bytes(kIsMasked);

  HEADSCOPE_DEVICE static void run(const KernelCall& call) {
    const HeadIndex at(call);
    const int first_row = static_cast<int>(block_index().x) * kBlockTokens;
    const Indices all_keys = {nullptr, call.keys};
    const Tokens keys(call.k, at.batch, at.head, all_keys);
    if constexpr (kIsMasked) load_block_mask<true>(call, at, first_row, Memory::mask());
    const RegisterTile<kType, kDim, kBands> queries(Tokens(call.q, at.batch, at.head, call.queries),
                                                    first_row, Memory::tiles());
    Output<kType, kDim> output;
    std::array<RowState, kRows> states;
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      const int place = least(first_row + held_place<kBands>(row), call.queries.count - 1);
      states[row].place = grid_place(call.grid, call.query_offset + index_at(call.queries, place));
    }

    const auto any_span = [&](int first) { return key_span_from(call, first); };
    const auto span_from = [&](int first) {
      if constexpr (!kIsMasked) return any_span(first);
      return live_span<true, kBands>(call.mask, Memory::mask(), any_span, first);
    };
    const auto exponentiate = [&](Scores<kBands>& scores, const KeySpan& span) {
      if (!kIsMasked || !span.is_biased()) {
        scale_by<kBands>(call.scale, scores);
      } else if (span.is_in_table()) {
        apply_table(Memory::mask(), call.scale, span.first, scores);
      } else {
        apply_any_mask<true, kBands>(call, all_keys, first_row, span, Memory::mask_stage(), scores);
      }
      exclude_past<kBands>(span.count, scores);
#pragma unroll
      for (int row = 0; row < kRows; ++row) {
        [[maybe_unused]] const float factor = states[row].add(scores[row], call.grid, span);
        if constexpr (kWithOutput) output.scale(row, factor);
      }
    };
    if constexpr (kWithOutput) {
      sweep_with_values(
          keys, Tokens(call.v, at.batch, at.head, all_keys), Memory::tiles(), span_from,
          [&](const Tile<kDim>& tile) { return queries.times(tile); },
          [&](Scores<kBands>& scores, const Tile<kDim>& values, const KeySpan& span) {
            exponentiate(scores, span);
            output.add(scores, values);
          });
    } else {
      sweep(keys, Memory::tiles(), span_from, [&](const Tile<kDim>& tile, const KeySpan& span) {
        Scores<kBands> scores = queries.times(tile);
        exponentiate(scores, span);
      });
    }

#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      states[row].join_quad();
      const int place = first_row + held_place<kBands>(row);
      const float liveness = liveness_of(call, at, place, states[row]);
      store_statistics(call, at, place, states[row], liveness);
      if constexpr (kWithOutput) {
        if (place >= call.queries.count) continue;
        const int64_t token = int64_t{at.batch} * call.queries.count + place;
        output.scale(row, liveness * fast_inverse(fmaxf(states[row].total, FLT_MIN)));
        output.store(row, call.output + (token * call.heads.count + at.place) * kDim);
      }
    }
  }

 private:
  HEADSCOPE_DEVICE static void apply_table(const BlockMask& mask, float scale, int first_key,
                                           Scores<kBands>& scores) {
    const auto offsets = Packet<uint32_t, kRows>::at(mask.table_offsets + held_place<kBands>(0));
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      const float* const biases = mask.table + (offsets.values[row] + first_key + swept_place(0));
#pragma unroll
      for (int column = 0; column < kLaneColumns; ++column) {
        const float bias = load_global(biases + column_step(column));
        scores[row][column] = scores[row][column] * scale + bias;
      }
    }
  }

  /// 1 for a live row, 0 for a dead one or padding, and NaN if its input was not finite.
  HEADSCOPE_DEVICE static float liveness_of(const KernelCall& call, const HeadIndex& at, int place,
                                            const RowState& state) {
    if (place >= call.queries.count) return 0;
    const float mask_max = kIsMasked ? MaskPlane(call.mask, at).row_max(place) : 0;
    const bool is_finite = fabsf(state.total + state.moment) < kInfinite;
    if (mask_max == kInfinite || !is_finite) return kNotANumber;
    return mask_max == -kInfinite ? 0 : 1;
  }

  HEADSCOPE_DEVICE static void store_statistics(const KernelCall& call, const HeadIndex& at,
                                                int place, const RowState& state, float liveness) {
    const Statistics& out = call.statistics;
    if (out.values == nullptr || lane_index() % 4 != 0) return;
    const float log_sum = log2f(state.total);
    out.log_totals[at.flat * out.padded_rows + place] =
        liveness == 0 ? kInfinite : liveness * (state.row_max + log_sum);
    if (place >= call.queries.count) return;

    float* const values = out.values + at.flat * out.columns * out.all_rows + out.first_row + place;
    const float entropy = (log_sum - state.moment * fast_inverse(state.total)) * kLn2;
    values[kRowEntropy * int64_t{out.all_rows}] = liveness == 1 ? entropy : kNotANumber;
    if (call.grid.tokens > 0) state.store_positions(values, out.all_rows);
  }
};

}  // namespace headscope::cuda
