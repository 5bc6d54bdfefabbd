// The data that the cpu engine's vector kernels work on, and the words for its tiling:
//
// - A *panel* is three vectors of queries: 24 with AVX2.
// - A *chunk* is 256 keys.
// - A *block* is a few panels of one head, and one thread's task. Its panels take turns at each
//   chunk while that is in the cache.
//
// Vector lanes run over queries, not keys. A softmax's maximum and sums then never cross lanes,
// frames and head sizes need not be multiples of anything, and k and v are read one broadcast
// scalar at a time.
#pragma once

#include <cstdint>
#include <numbers>
#include <span>
#include <vector>

#include "core/mask_rows.h"
#include "kernels/cpu/pairs.h"
#include "kernels/row_statistics.h"

namespace headscope::cpu {

/// As many keys as leave a panel's scores in L1 (24 kB with AVX2) for the product with v.
inline constexpr int64_t kChunkKeys = 256;
inline constexpr int64_t kChunkPairs = kChunkKeys / 2;

/// How far ahead the kernels ask for probabilities. Their buffer has this many entries to spare.
inline constexpr int64_t kPrefetchKeys = 64;

/// And for packed k and v, which outgrow L2 and which the hardware does not follow across pages.
inline constexpr int64_t kPrefetchFloats = 1024;

/// Scores are kept in base 2, which spares the exponential a multiplication.
inline constexpr float kLog2E = std::numbers::log2e_v<float>;

/// The keys of one chunk that a panel computes. The mask leaves the others no weight.
struct LiveKeys {
  int64_t begin = 0;
  int64_t end = 0;
  bool has_bias = false;  ///< Otherwise the mask keeps them all as they are.
};

/// Every buffer is [n][panel width]; the comments give n.
struct Panel {
  std::span<const int> queries;  ///< The query of each lane in use.
  std::span<LiveKeys> live;      ///< For each chunk. The probabilities of all other keys are 0.

  float* q;              ///< Head size. Scaled, so that q.k is the score.
  float* q_pairs;        ///< For a pair unit: the same in pairs, and unscaled.
  float* mask_max;       ///< 1. The highest bias in each query's mask row.
  float* probabilities;  ///< Keys. 2^(score - the maximum so far), at the time of each chunk.
  float* chunk_max;      ///< Chunks. That maximum.
  float* chunk_sum;      ///< Chunks. The sum of a chunk's probabilities.
  float* chunk_moment;   ///< Chunks. The sum of probability * (score - maximum).
  float* chunk_scale;    ///< Chunks. Turns a chunk's probabilities into attention weights.
  float* total;          ///< 1. The softmax's denominator: 0 for a dead query.
  float* moment;         ///< 1. The same sum over all keys, against the final maximum.
  float* output;         ///< Value size, padded. Not yet divided by `total`.
  float* position;       ///< 3. Frame, row and column; frame -1 off the grid.
  float* frame_mass;     ///< Frames + 1. The last is the mass on extra tokens.
  float* columns;        ///< One for each RowColumn and probe.
};

/// One head's k and v in fp32, in the order in which the register tile reads them. For a pair unit
/// they are matrices of pairs: [keys][head size / 2], and [value size][128] for each chunk.
struct PackedHead {
  float* k = nullptr;         ///< [keys / tile rows][head size][tile rows]
  float* v = nullptr;         ///< [chunks][value size / tile rows][chunk keys][tile rows]
  float* key_bias = nullptr;  ///< [keys], for a mask that is the same for all queries.
};

struct Block {
  int64_t keys = 0;
  int64_t head_size = 0;
  int64_t padded_value_size = 0;     ///< 0 if no output is wanted.
  bool keeps_probabilities = false;  ///< Otherwise `probabilities` holds one chunk at a time.
  PairUnit unit = PairUnit::kNone;
  float scale = 1;  ///< Turns q.k into a score.
  const ProfilePlan* plan = nullptr;
  const MaskRows* query_mask = nullptr;  ///< Set if the mask differs between queries.

  int64_t batch = 0;
  int head = 0;
  PackedHead packed;
  std::span<Panel> panels;
  float* key_mass = nullptr;  ///< [keys]. The block's attention, summed over its queries.
};

/// The kernels of one instruction set.
struct VectorKernels {
  const char* name;
  int64_t tile_rows;
  int64_t panel_width;
  bool has_pair_units;
  void (*attend)(const Block&);   ///< Scores, softmax and output.
  void (*measure)(const Block&);  ///< After `attend`: key mass, positional columns and probes.
  float (*max_of)(std::span<const float>);  ///< The maximum, or NaN if there is one.
  float (*longest_query)(const Panel&, int64_t head_size);  ///< Its squared length.
};

[[nodiscard]] const VectorKernels& best_kernels();

}  // namespace headscope::cpu
