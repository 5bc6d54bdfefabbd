// What the operator and the decoder call of the vector kernels. attend-inl.h explains them.
#pragma once

#include <functional>
#include <span>

#include "kernels/cpu/rows.h"
#include "kernels/neighborhood/planes.h"

namespace headscope::neighborhood {

/// The final weights of a few neighbouring queries on one frame of keys.
struct WeightSlab {
  int64_t frame = 0;
  int64_t row = 0;
  Range columns;
  int64_t key_frame = 0;
  Range key_rows;
  int64_t offset_stride = 0;
  const float* weights = nullptr;  ///< [key rows, offsets into the window, columns]
  const float* moments = nullptr;  ///< [columns]: the sum of weight * log2(weight).
};

/// One head of one tile of queries.
struct AttentionTile {
  const Window& window;
  const Planes& planes;
  Box queries;
  int64_t head = 0;
  float scale = 1;  ///< Gives scores in base 2.

  /// The planes of each frame from `first_key_frame` on.
  std::span<float* const> keys;
  std::span<float* const> values;
  int64_t first_key_frame = 0;

  float* tokens = nullptr;  ///< The queries in the box's order, which the output replaces.
  int64_t token_stride = 0;
  float* scratch = nullptr;  ///< Aligned, and of `attention_scratch` floats.
  std::function<void(const WeightSlab&)> observe = {};
};

inline constexpr int64_t kMaxGroupRows = 6;

[[nodiscard]] inline int64_t attention_scratch(const Window& window, const Planes& planes) {
  const int64_t states = kTileExtents[0] * kTileExtents[1] * (2 * planes.channels + 3);
  const int64_t scores = kMaxGroupRows * (window.rows.size + kMaxGroupRows) * window.columns.size;
  return (states + scores) * kMaxLanes;
}

struct Kernels {
  void (*attend)(const AttentionTile&);

  /// to[column][row] = from[row][column]
  void (*transpose)(const float* from, int64_t from_stride, int64_t rows, int64_t columns,
                    float* to, int64_t to_stride);
};

[[nodiscard]] const Kernels& best_kernels();

/// Puts some tokens of one row into a frame's planes.
inline void put_line(const Planes& planes, float* memory, int64_t head, int64_t row,
                     const Range& columns, cpu::Rows tokens) {
  best_kernels().transpose(tokens.data, tokens.stride, columns.size(), planes.head_size,
                           memory + planes.offset(head, row, columns.begin), planes.stride);
}

}  // namespace headscope::neighborhood
