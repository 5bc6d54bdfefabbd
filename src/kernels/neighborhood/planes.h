#pragma once

#include <algorithm>

#include "core/numbers.h"
#include "kernels/neighborhood/geometry.h"

namespace headscope::neighborhood {

inline constexpr int64_t kMaxLanes = 16;
inline constexpr int64_t kChannelGroup = 4;

/// The layout of one frame's keys or values: [heads, rows, channels, columns]. A vector then holds
/// neighbouring tokens, and the keys at one offset from a vector of queries are one load.
/// Its spare lanes may run over into the next line or a margin. The memory starts as zeros.
struct Planes {
  /// For the keys that some queries see.
  Planes(const Window& window, const Box& queries, int64_t heads, int64_t size)
      : rows(window.rows.seen_by(queries.rows)),
        head_size(size),
        channels(round_up(size, kChannelGroup)),
        stride(padded(window.columns.seen_by(queries.columns).size())),
        // A vector of queries then finds its first keys at the start of a cache line.
        origin(round_up(window.columns.size, kMaxLanes) + kMaxLanes + window.columns.size / 2 -
               queries.columns.begin),
        floats(heads * rows.size() * channels * stride +
               round_up(3 * window.columns.size, kMaxLanes) + 3 * kMaxLanes) {}

  /// Of channel 0. The column may lie up to a vector outside.
  [[nodiscard]] int64_t offset(int64_t head, int64_t row, int64_t column) const {
    const int64_t line = head * rows.size() + row - rows.begin;
    return origin + line * channels * stride + column;
  }

  Range rows;
  int64_t head_size;
  int64_t channels;
  int64_t stride;
  int64_t origin;
  int64_t floats;

 private:
  /// Long lines a power of two apart would fall into few sets of the cache.
  static int64_t padded(int64_t length) {
    const int64_t whole = round_up(length, kMaxLanes);
    return whole % 128 == 0 ? whole + kMaxLanes : whole;
  }
};

}  // namespace headscope::neighborhood
