#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace headscope {

struct GridPosition {
  int64_t frame = 0;
  int64_t row = 0;
  int64_t column = 0;
};

/// The order of a sequence: `extra_before` tokens, a frames x rows x columns grid, and
/// `extra_after` tokens. Extra tokens are class tokens, keyframes and references.
struct TokenLayout {
  int64_t frames = 1;
  int64_t rows = 1;
  int64_t columns = 1;
  int64_t extra_before = 0;
  int64_t extra_after = 0;

  [[nodiscard]] int64_t frame_tokens() const { return rows * columns; }
  [[nodiscard]] int64_t grid_tokens() const { return frames * frame_tokens(); }
  [[nodiscard]] int64_t tokens() const { return extra_before + grid_tokens() + extra_after; }

  [[nodiscard]] int64_t token_at(const GridPosition& position) const {
    return extra_before + (position.frame * rows + position.row) * columns + position.column;
  }

  /// Empty for an extra token.
  [[nodiscard]] std::optional<GridPosition> position_of(int64_t token) const;

  /// Throws UsageError unless the sizes are positive and of a possible magnitude.
  void validate() const;

  /// Such as "16x22x40" or "1x16x16 with 1+0 extra".
  [[nodiscard]] std::string describe() const;

  bool operator==(const TokenLayout&) const = default;
};

/// Reads "FxHxW".
[[nodiscard]] TokenLayout parse_grid(std::string_view text);

}  // namespace headscope
