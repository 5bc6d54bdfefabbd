// The passes that follow once each row's sum is known. Both sum along a lane's rows, so they need
// no atomics, and give the same bits every time.
#pragma once

#include "kernels/cuda/masks.cuh"

namespace headscope::cuda {

HEADSCOPE_DEVICE const float* log_totals_of(const KernelCall& call, const HeadPlace& at) {
  return call.statistics.log_totals + at.flat * call.statistics.padded_rows;
}

/// The key map: a block holds keys and sweeps the queries.
template <DType kType, int kDim>
struct KeyMassPass {
  static constexpr int kThreads = kBlockThreads;
  static constexpr int kBands = 2;
  static constexpr int kRows = 2 * kBands;
  static constexpr int kBlockTokens = kBands * kTileTokens;
  using Memory = Shared<kDim, 1>;

  static constexpr int shared_bytes(bool is_masked) { return Memory::bytes(is_masked); }

  HEADSCOPE_DEVICE static void run(const KernelCall& call) {
    const HeadPlace at(call);
    const int first_key = static_cast<int>(block_index().x) * kBlockTokens;
    const Indices all_keys = {nullptr, call.keys};
    const Tokens queries(call.q, at.batch, at.head, call.queries);
    const float* const log_totals = log_totals_of(call, at);
    Tile<kDim>* const tiles = Memory::tiles();
    const Held<kType, kDim, kBands> keys(Tokens(call.k, at.batch, at.head, all_keys), first_key,
                                         tiles);
    std::array<float, kRows> masses{};

    const auto visit = [&](int stage, const Span& span) {
      Scores<kBands> scores = keys.times(tiles[stage], call.scale);
      if (call.mask.peaks != nullptr) {
        apply_mask<false, kBands>(call, at, all_keys, first_key, span.first, Memory::mask_stage(),
                                  scores);
      }
#pragma unroll
      for (int row = 0; row < kRows; ++row) {
        float mass = 0;
#pragma unroll
        for (int column = 0; column < kLaneColumns; ++column) {
          mass += fast_exp2(scores[row][column] - log_totals[span.first + swept_place(column)]);
        }
        masses[row] += mass;
      }
    };
    sweep([&](int first) { return queries.span_from(first); },
          [&](int stage, int first) { tiles[stage].fetch(queries, first); }, visit);

#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      const float mass = quad_sum(masses[row]);
      const int key = first_key + held_place(row);
      if (key >= call.keys || lane_index() % 4 != 0) continue;
      float& out = call.statistics.key_mass[at.flat * call.keys + key];
      out = call.statistics.adds_key_mass ? out + mass : mass;
    }
  }
};

/// The sink and the probes: a block holds queries and sweeps only the keys of each set.
template <DType kType, int kDim>
struct KeySetPass {
  static constexpr int kThreads = kBlockThreads;
  static constexpr int kBlockTokens = kTileTokens;
  using Memory = Shared<kDim, 1>;

  static constexpr int shared_bytes(bool is_masked) { return Memory::bytes(is_masked); }

  HEADSCOPE_DEVICE static void run(const KernelCall& call) {
    const HeadPlace at(call);
    const int first_row = static_cast<int>(block_index().x) * kBlockTokens;
    const Held<kType, kDim, 1> queries(Tokens(call.q, at.batch, at.head, call.queries), first_row,
                                       Memory::tiles());
    const Statistics& out = call.statistics;
    const KeySets& sets = call.key_sets;
    for (int set = 0; set < sets.count; ++set) {
      const Indices keys = {sets.keys + sets.starts[set], sets.starts[set + 1] - sets.starts[set]};
      const std::array<float, 2> masses = masses_on(keys, call, at, queries, first_row);
      const int column = set == 0 ? kRowSink : out.columns - sets.count + set;
#pragma unroll
      for (int row = 0; row < 2; ++row) {
        const float mass = quad_sum(masses[row]);
        const int place = first_row + held_place(row);
        if (place >= call.queries.count || lane_index() % 4 != 0) continue;
        out.values[(at.flat * out.columns + column) * out.all_rows + place] = mass;
      }
      sync_block();  // The next set starts in the stage that this one may have ended in.
    }
  }

 private:
  HEADSCOPE_DEVICE static std::array<float, 2> masses_on(const Indices& set, const KernelCall& call,
                                                         const HeadPlace& at,
                                                         const Held<kType, kDim, 1>& queries,
                                                         int first_row) {
    const Tokens keys(call.k, at.batch, at.head, set);
    Tile<kDim>* const tiles = Memory::tiles();
    std::array<float, 2> masses{};
    const auto visit = [&](int stage, const Span& span) {
      Scores<1> scores = queries.times(tiles[stage], call.scale);
      if (call.mask.peaks != nullptr) {
        apply_mask<true, 1>(call, at, set, first_row, span.first, Memory::mask_stage(), scores);
      }
      exclude_past<1>(span.count, scores);
#pragma unroll
      for (int row = 0; row < 2; ++row) {
        const float log_total = log_totals_of(call, at)[first_row + held_place(row)];
#pragma unroll
        for (const float score : scores[row]) {
          masses[row] += fast_exp2(score - log_total);
        }
      }
    };
    sweep([&](int first) { return keys.span_from(first); },
          [&](int stage, int first) { tiles[stage].fetch(keys, first); }, visit);
    return masses;
  }
};

}  // namespace headscope::cuda
