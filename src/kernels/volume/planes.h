#pragma once

#include <algorithm>

#include "core/numbers.h"
#include "kernels/volume/geometry.h"

namespace headscope::volume {

inline constexpr int64_t kMaxLanes = 16;
inline constexpr int64_t kChannelGroup = 4;

/// The layout of one frame's keys or values: [heads, rows, channels, columns]. A vector then holds
/// neighbouring tokens, and the keys at one offset from a vector of queries are one load.
/// Such a load may run over into a neighbouring line or a margin, so the memory starts as zeros.
struct Planes {
  Planes(const Box& box, int64_t heads, int64_t size)
      : rows(box.rows),
        columns(box.columns),
        head_size(size),
        channels(round_up(size, kChannelGroup)),
        stride(padded(columns.size())),
        floats(heads * rows.size() * channels * stride + 2 * kMaxLanes) {}

  /// Of channel 0. The column may lie up to a vector outside.
  [[nodiscard]] int64_t offset(int64_t head, int64_t row, int64_t column) const {
    const int64_t line = head * rows.size() + row - rows.begin;
    return kMaxLanes + line * channels * stride + column - columns.begin;
  }

  /// Takes some tokens of one row, which lie `token_stride` apart.
  void put(float* memory, int64_t head, int64_t row, const Range& part, const float* tokens,
           int64_t token_stride) const {
    float* line = memory + offset(head, row, part.begin);
    for (int64_t channel = 0; channel < head_size; ++channel, line += stride) {
      for (int64_t token = 0; token < part.size(); ++token) {
        line[token] = tokens[token * token_stride + channel];
      }
    }
  }

  Range rows;
  Range columns;
  int64_t head_size;
  int64_t channels;
  int64_t stride;
  int64_t floats;

 private:
  /// Long lines a power of two apart would fall into few sets of the cache.
  static int64_t padded(int64_t length) { return length % 128 == 0 ? length + kMaxLanes : length; }
};

}  // namespace headscope::volume
