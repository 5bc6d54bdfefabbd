// The data that sparse attention's vector kernels work on. sparse.cpp explains the method, and
// kernels/cpu/block.h the panels of queries.
//
// - A *key block* is 32 similar keys, and a *query block* 96 similar queries.
// - A key block's *summary* is its mean key and mean value, with a bias for how many it stands for.
//   The summaries are packed as further key blocks, so one kernel attends to both.
#pragma once

#include <cstdint>
#include <span>

#include "kernels/cpu/pairs.h"
#include "kernels/cpu/rows.h"

namespace headscope::sparse {

using cpu::Rows;

/// Smaller blocks have truer summaries, but more of them: each query pays for 1 in 32 keys.
inline constexpr int64_t kBlockKeys = 32;

/// Whole panels in every instruction set. Larger blocks hardly need more keys, and share each read.
inline constexpr int64_t kBlockQueries = 96;

/// Rows of tokens are padded with zeros to a multiple of this, which is whole vectors everywhere.
inline constexpr int64_t kRowMultiple = 16;

struct KeyBlock {
  const float* data = nullptr;  ///< k, and then v, as packing.h lays them out.
  const float* bias = nullptr;  ///< [keys], in base 2. Null if it is all 0.
};

struct Sizes {
  int64_t head = 0;
  int64_t value = 0;        ///< Padded, as a row is.
  int64_t depth = 0;        ///< The floats of a packed query or key.
  int64_t value_depth = 0;  ///< The floats of one channel of a block's values.
  float scale = 1;  ///< Turns a product of pairs into a score in base 2. Fp32 queries come scaled.

  /// The place within a block of the tile of values that starts at this channel.
  [[nodiscard]] int64_t values_at(int64_t channel) const {
    return kBlockKeys * depth + channel * value_depth;
  }

  [[nodiscard]] int64_t block_floats() const { return values_at(value); }
};

/// The kernels of one instruction set, for fp32 or for one unit's pairs of bfloat16.
struct Kernels {
  int64_t tile_rows;
  int64_t panel_width;

  /// along[i] = tokens[which[i]] . axis
  void (*project)(Rows tokens, std::span<const int> which, const float* axis, float* along);

  /// sum = the sum of weights[i] * tokens[which[i]]
  void (*combine)(Rows tokens, std::span<const int> which, const float* weights, float* sum);

  /// The variance of a block's first `keys` scores, as a mean over the queries of some panels.
  float (*score_variance)(Sizes sizes, const float* block, int64_t keys,
                          std::span<const float> panels);

  /// For each of `blocks`, the sum over a query block of its summary's squared attention weight.
  /// Those `voters` are laid out as a block's keys are, and `summaries` as panels of queries are.
  /// `scratch` has room for a tile's rows times the padded blocks.
  void (*vote)(Sizes sizes, const float* voters, const float* summaries, const float* bias,
               int64_t blocks, float* scratch, float* votes);

  /// The attention of a query block's panels over the key blocks, as a row for each query.
  /// `scratch` is as large as those rows.
  void (*attend)(Sizes sizes, std::span<const KeyBlock> blocks, std::span<const float> panels,
                 float* scratch, Rows output);

  /// 2^(score - its query's highest) for one panel, as [blocks * keys][panel width].
  void (*exponentiate_all)(Sizes sizes, std::span<const KeyBlock> blocks, const float* panel,
                           float* probabilities);

  /// For each query of a panel, one block's probabilities times its values; and their sum.
  void (*sum_block)(Sizes sizes, const float* block, const float* probabilities, Rows numerators,
                    float* denominators);

  /// target += source + factor * other, for rows of `size` floats.
  void (*add_rows)(int64_t size, const float* source, float factor, const float* other,
                   float* target);
};

[[nodiscard]] const Kernels& best_kernels(cpu::PairUnit unit = cpu::PairUnit::kNone);

}  // namespace headscope::sparse
