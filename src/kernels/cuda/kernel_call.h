// What the host tells the kernels. Every pointer is to device memory.
#pragma once

#include <cstdint>

#include "headscope/tensor.h"

namespace headscope::cuda {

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

struct Mask {
  const void* data = nullptr;
  DType dtype = DType::kBool;
  int64_t batch_stride = 0;
  int64_t head_stride = 0;
  int64_t query_stride = 0;
  int64_t key_stride = 0;
  bool causal = false;

  /// The largest bias of each row, [batches, heads, rows]; 1 along an axis on which rows repeat.
  /// Null if nothing is masked.
  float* peaks = nullptr;
  int batches = 1;
  int heads = 1;
  int rows = 1;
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
  float* values = nullptr;  ///< [batch, heads, columns, all_rows], from this call's first row on.
  int columns = 0;
  int all_rows = 0;
  float* key_mass = nullptr;  ///< [batch, heads, keys]; NaN where the input was not finite.
  bool adds_key_mass = false;

  /// [batch, heads, padded_rows]: log2 of each row's sum; infinite if the row is dead or padding.
  float* log_totals = nullptr;
  int padded_rows = 0;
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
  Statistics statistics;       ///< Without values, only the output is computed.
  uint16_t* output = nullptr;  ///< [batch, queries, heads, dim]; needs all heads and queries.
  int device = 0;
  void* stream = nullptr;
};

/// Queues a call's kernels without waiting for them. Returns null, or the reason why it could not.
using Launcher = const char* (*)(const KernelCall* call);

}  // namespace headscope::cuda

extern "C" const char* headscope_launch_kernels(const headscope::cuda::KernelCall* call);
