// Boxes of tokens, and the windows of neighborhood attention.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <vector>

namespace headscope::neighborhood {

struct Range {
  int64_t begin = 0;
  int64_t end = 0;

  bool operator==(const Range&) const = default;

  [[nodiscard]] int64_t size() const { return end - begin; }
  [[nodiscard]] bool contains(int64_t index) const { return index >= begin && index < end; }

  [[nodiscard]] std::vector<Range> cut(int64_t length) const {
    std::vector<Range> parts;
    for (int64_t first = begin; first < end; first += length) {
      parts.push_back({first, std::min(first + length, end)});
    }
    return parts;
  }
};

struct Box {
  Range frames;
  Range rows;
  Range columns;

  [[nodiscard]] int64_t frame_tokens() const { return rows.size() * columns.size(); }
  [[nodiscard]] int64_t tokens() const { return frames.size() * frame_tokens(); }

  /// Calls `visit(frame, row, place)` for each line of columns; `place` counts the tokens before.
  template <typename Visit>
  void for_each_line(Visit visit) const {
    int64_t place = 0;
    for (int64_t frame = frames.begin; frame < frames.end; ++frame) {
      for (int64_t row = rows.begin; row < rows.end; ++row, place += columns.size()) {
        visit(frame, row, place);
      }
    }
  }
};

struct AxisWindow {
  AxisWindow(int64_t axis_length, int64_t kernel)
      : length(axis_length), size(std::min(kernel, axis_length)) {}

  [[nodiscard]] Range seen_by(int64_t query) const {
    const int64_t first = std::clamp<int64_t>(query - size / 2, 0, length - size);
    return {first, first + size};
  }

  [[nodiscard]] Range seen_by(const Range& queries) const {
    return {seen_by(queries.begin).begin, seen_by(queries.end - 1).end};
  }

  int64_t length;
  int64_t size;
};

using Extents = std::array<int64_t, 3>;

struct Window {
  Window(const Extents& grid, const Extents& kernel)
      : frames(grid[0], kernel[0]), rows(grid[1], kernel[1]), columns(grid[2], kernel[2]) {}

  [[nodiscard]] int64_t keys() const { return frames.size * rows.size * columns.size; }

  [[nodiscard]] Box seen_by(const Box& queries) const {
    return {frames.seen_by(queries.frames), rows.seen_by(queries.rows),
            columns.seen_by(queries.columns)};
  }

  AxisWindow frames;
  AxisWindow rows;
  AxisWindow columns;
};

/// The most that one task takes. Its frames share each frame of keys while that is in the cache.
inline constexpr Extents kTileExtents = {4, 12, 16};

/// Cuts a box into tiles, smaller ones if there would be too few for the threads.
[[nodiscard]] inline std::vector<Box> cut_into_tiles(const Box& box, int threads) {
  std::vector<Box> tiles;
  for (const Extents& size : {kTileExtents, Extents{2, 12, 16}, {1, 12, 16}, {1, 4, 16}}) {
    tiles.clear();
    for (const Range& frames : box.frames.cut(size[0])) {
      for (const Range& rows : box.rows.cut(size[1])) {
        for (const Range& columns : box.columns.cut(size[2])) {
          tiles.push_back({frames, rows, columns});
        }
      }
    }
    if (threads == 1 || std::ssize(tiles) >= 2 * threads) break;
  }
  // The small ones go last, where they even out the threads.
  std::stable_sort(tiles.begin(), tiles.end(),
                   [](const Box& a, const Box& b) { return a.tokens() > b.tokens(); });
  return tiles;
}

}  // namespace headscope::neighborhood
