// The first pass: a block holds queries and sweeps all keys, for the row statistics and the output.
#pragma once

#include "kernels/cuda/row_state.cuh"

namespace headscope::cuda {

template <DType kType, int kDim, int kBands, bool kWithOutput>
struct RowPass {
  static_assert(kBands == 1 || !kWithOutput, "the output of two bands does not fit the registers");
  static constexpr int kThreads = kBlockThreads;
  static constexpr int kRows = 2 * kBands;
  static constexpr int kBlockTokens = kBands * kTileTokens;
  using Memory = Shared<kDim, kWithOutput ? 2 : 1>;

  static constexpr int shared_bytes(bool is_masked) { return Memory::bytes(is_masked); }

  HEADSCOPE_DEVICE static void run(const KernelCall& call) {
    const HeadPlace at(call);
    const int first_row = static_cast<int>(block_index().x) * kBlockTokens;
    const Indices all_keys = {nullptr, call.keys};
    const Tokens keys(call.k, at.batch, at.head, all_keys);
    const Tokens values(call.v, at.batch, at.head, all_keys);
    Tile<kDim>* const key_tiles = Memory::tiles();
    Tile<kDim>* const value_tiles = key_tiles + 2;
    const Held<kType, kDim, kBands> queries(Tokens(call.q, at.batch, at.head, call.queries),
                                            first_row, key_tiles);
    Output<kType, kDim> output;
    std::array<RowState, kRows> states;
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      const int place = least(first_row + held_place(row), call.queries.count - 1);
      states[row].place = grid_place(call.grid, call.query_offset + index_at(call.queries, place));
    }

    const auto fetch = [&](int stage, int first) {
      key_tiles[stage].fetch(keys, first);
      if constexpr (kWithOutput) value_tiles[stage].fetch(values, first);
    };
    const auto visit = [&](int stage, const KeySpan& span) {
      Scores<kBands> scores = queries.times(key_tiles[stage], call.scale);
      if (call.mask.peaks != nullptr) {
        apply_mask<true, kBands>(call, at, all_keys, first_row, span.first, Memory::mask_stage(),
                                 scores);
      }
      exclude_past<kBands>(span.count, scores);
#pragma unroll
      for (int row = 0; row < kRows; ++row) {
        [[maybe_unused]] const float factor = states[row].add(scores[row], call.grid, span);
        if constexpr (kWithOutput) output.scale(row, factor);
      }
      if constexpr (kWithOutput) output.add(scores, value_tiles[stage]);
    };
    sweep([&](int first) { return key_span_from(call, first); }, fetch, visit);

#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      states[row].join_quad();
      const int place = first_row + held_place(row);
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
  /// 1 for a live row, 0 for a dead one or padding, and NaN if its input was not finite.
  HEADSCOPE_DEVICE static float liveness_of(const KernelCall& call, const HeadPlace& at, int place,
                                            const RowState& state) {
    if (place >= call.queries.count) return 0;
    const float peak = call.mask.peaks != nullptr ? mask_peak(call.mask, at, place) : 0;
    const bool is_finite = fabsf(state.total + state.moment) < kInfinite;
    if (peak == kInfinite || !is_finite) return kNotANumber;
    return peak == -kInfinite ? 0 : 1;
  }

  HEADSCOPE_DEVICE static void store_statistics(const KernelCall& call, const HeadPlace& at,
                                                int place, const RowState& state, float liveness) {
    const Statistics& out = call.statistics;
    if (out.values == nullptr || lane_index() % 4 != 0) return;
    const float log_sum = log2f(state.total);
    out.log_totals[at.flat * out.padded_rows + place] =
        liveness == 0 ? kInfinite : liveness * (state.peak + log_sum);
    if (place >= call.queries.count) return;

    float* const values = out.values + at.flat * out.columns * out.all_rows + place;
    const float entropy = (log_sum - state.moment * fast_inverse(state.total)) * kLn2;
    values[kRowEntropy * int64_t{out.all_rows}] = liveness == 1 ? entropy : kNotANumber;
    if (call.grid.tokens > 0) state.store_positions(values, out.all_rows);
  }
};

}  // namespace headscope::cuda
