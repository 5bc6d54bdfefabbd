// What the host tells the kernels. Every pointer is to device memory.
#pragma once

#include <cstdint>
#include <limits>

#include "headscope/tensor.h"

namespace headscope::cuda {

inline constexpr int kBlockThreads = 128;
inline constexpr int kTileTokens = 64;

/// The most queries that a block of threads holds. Arrays by row are padded to a multiple of it.
inline constexpr int kMaxBlockRows = 2 * kTileTokens;

/// q, k or v. A token's values are consecutive, and start at a multiple of 16 bytes.
struct Operand {
  const uint16_t* data = nullptr;
  int64_t batch_stride = 0;
  int64_t token_stride = 0;
  int64_t head_stride = 0;
  int group = 1;  ///< The query heads that share one of its heads.
};

/// `count` indices: those listed, or else 0, 1, 2 and so on.
struct Indices {
  const int32_t* listed = nullptr;
  int count = 0;
};

/// The distinct rows of a mask that are applied at nearly full speed.
inline constexpr int kMaxTableRows = 16;

/// A head's tokens are measured in this many parts.
inline constexpr int kLengthParts = 32;

/// What the biases of `kTileTokens` rows and as many keys are like, against their rows' maxima.
struct alignas(8) MaskTile {
  static constexpr uint32_t kBiased = 1;        ///< Some are not 0.
  static constexpr uint32_t kOutsideTable = 2;  ///< Some differ from their row's in the table.

  float highest = -std::numeric_limits<float>::infinity();
  uint32_t traits = 0;
};

struct Mask {
  const void* data = nullptr;
  DType dtype = DType::kBool;
  int64_t batch_stride = 0;
  int64_t head_stride = 0;
  int64_t query_stride = 0;
  int64_t key_stride = 0;
  bool causal = false;

  // The first three are 1 along an axis on which the mask repeats.
  int batches = 1;
  int heads = 1;
  int rows = 1;
  int row_tiles = 1;
  int key_tiles = 1;
  int table_rows = 1;
  int padded_rows = 0;  ///< Of the queries.
  int padded_keys = 0;

  // What the kernels work out. All start [batches, heads], and are null if nothing is masked.

  /// [rows]: the largest bias. It is -infinity in a dead row, +infinity with that or NaN in it.
  float* row_maxima = nullptr;
  uint32_t* fingerprints = nullptr;   ///< [rows]
  float* biases = nullptr;            ///< [table_rows, padded_keys]: the table of distinct rows.
  float* weights = nullptr;           ///< The same table, as factors.
  uint32_t* table_offsets = nullptr;  ///< [padded_rows]: where each query's row starts in it.
  MaskTile* tiles = nullptr;          ///< [row_tiles, key_tiles]

  /// [the call's batch, its heads, q and k, kLengthParts]: the largest in each part.
  float* squared_lengths = nullptr;
};

/// With no tokens, nothing positional is measured.
struct Grid {
  int first = 0;
  int tokens = 0;
  int frame_tokens = 1;
  int columns = 1;
  uint64_t column_inverse = 0;  ///< 2^32 / columns, rounded up, which divides by a multiplication.
};

/// Sets of keys. The first is the sink, and the rest are the probes.
struct KeySets {
  const int32_t* keys = nullptr;
  const int32_t* starts = nullptr;  ///< One more than there are sets.
  int count = 0;
};

struct Statistics {
  float* values = nullptr;  ///< [batch, heads, columns, all_rows]
  int columns = 0;
  int all_rows = 0;
  int first_row = 0;          ///< Of this call. If it is not 0, the call adds to the key mass.
  float* key_mass = nullptr;  ///< [batch, heads, keys]; NaN where the input was not finite.

  /// [batch, heads, padded_rows]: log2 of each row's sum; infinite if the row is dead or padding.
  float* log_totals = nullptr;
  int padded_rows = 0;
};

/// What is made of the statistics of all slices.
struct Summary {
  int queries = 0;
  const int32_t* sampled_queries = nullptr;  ///< Of each row, unless all queries have one.
  int first_grid_row = 0;
  int end_grid_row = 0;
  float per_nat = 0;  ///< The share of the largest entropy that one nat is.

  int columns = 0;
  float* out = nullptr;   ///< [batch, heads, columns, fields]; null but in the last slice.
  float* maps = nullptr;  ///< As in kernels/summary.h.
};

struct KernelCall {
  DType dtype = DType::kBFloat16;
  int head_size = 0;
  int batch = 0;
  int keys = 0;
  int query_offset = 0;
  float scale = 0;  ///< Gives scores in base 2.
  Operand q;
  Operand k;
  Operand v;
  Mask mask;
  Indices heads;
  Indices queries;
  Grid grid;
  KeySets key_sets;
  Statistics statistics;  ///< Without values, only the output is computed.
  Summary summary;
  uint16_t* output = nullptr;  ///< [batch, queries, heads, dim]; needs all heads and queries.
  int device = 0;
  void* stream = nullptr;
};

/// Queues a call's kernels without waiting for them. Returns null, or the reason why it could not.
using Launcher = const char* (*)(const KernelCall* call);

}  // namespace headscope::cuda

extern "C" const char* headscope_launch_kernels(const headscope::cuda::KernelCall* call);
