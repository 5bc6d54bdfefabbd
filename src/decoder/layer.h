// A decode is a chain of layers, through which frames of tokens flow in order.
#pragma once

#include <cstring>
#include <deque>

#include "decoder/linear.h"

namespace headscope::decoding {

using neighborhood::Box;
using neighborhood::Range;

/// Values for the tokens of an area of one frame.
struct TokenGrid {
  TokenGrid() = default;
  TokenGrid(const Box& box, int64_t token_width, DecodeContext& decode_context)
      : area(box),
        width(token_width),
        memory(decode_context.allocate(box.frame_tokens() * token_width)) {}

  [[nodiscard]] Rows at(int64_t row, int64_t column) const {
    const int64_t token =
        (row - area.rows.begin) * area.columns.size() + column - area.columns.begin;
    return {memory.get() + token * width, width};
  }

  Box area;
  int64_t width = 0;
  Buffer memory;
};

struct Frame {
  int64_t number = 0;
  TokenGrid x;
  TokenGrid context = {};  ///< In the diffusion stage.
  TokenGrid pixels = {};   ///< Likewise, as patches.
};

using Frames = std::deque<Frame>;

class Layer {
 public:
  Layer() = default;
  virtual ~Layer() = default;
  Layer(const Layer&) = delete;
  Layer& operator=(const Layer&) = delete;

  /// Takes all of `arriving`, and appends the frames that it can finish to `finished`.
  virtual void advance(Frames& arriving, Frames& finished, DecodeContext& decode_context) = 0;
};

inline void copy_tokens(Rows from, int64_t count, int64_t width, Rows to) {
  for (int64_t token = 0; token < count; ++token) {
    std::memcpy(to[token], from[token], width * sizeof(float));
  }
}

/// Copies a box's tokens out of consecutive frames.
inline void gather(const Frames& frames, TokenGrid Frame::*which, const Box& box, Rows tokens) {
  box.for_each_line([&](int64_t frame, int64_t row, int64_t place) {
    const TokenGrid& grid = frames[frame - frames.front().number].*which;
    copy_tokens(grid.at(row, box.columns.begin), box.columns.size(), grid.width,
                tokens.from(place));
  });
}

inline void scatter(Rows tokens, const Box& box, const Frames& frames, TokenGrid Frame::*which) {
  box.for_each_line([&](int64_t frame, int64_t row, int64_t place) {
    const TokenGrid& grid = frames[frame - frames.front().number].*which;
    copy_tokens(tokens.from(place), box.columns.size(), grid.width,
                grid.at(row, box.columns.begin));
  });
}

/// Boxes of at most `kBatchTokens` tokens, for work on single tokens. Those of a narrow box
/// keep the order of its tokens.
[[nodiscard]] std::vector<Box> cut_into_batches(const Box& box, int threads);

/// Moves up to `count` frames from the front of one queue to the back of another, and returns their
/// numbers.
Range move_frames(Frames& from, Frames& to, int64_t count);

}  // namespace headscope::decoding
