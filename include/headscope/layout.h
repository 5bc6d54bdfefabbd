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

/// How many frames and pixels of a video make one token. The default is LTX-2's.
struct Compression {
  int64_t first_frames = 1;  ///< In the first latent frame.
  int64_t later_frames = 8;  ///< In each later one.
  int64_t period = 0;        ///< Unless 0, every so many latent frames one is a first again.
  int64_t pixels = 32;       ///< Along a token's side.

  /// The video's frames in so many latent frames.
  [[nodiscard]] int64_t frames_before(int64_t latent) const;
  [[nodiscard]] int64_t frames_in(int64_t latent) const;
  [[nodiscard]] int64_t latent_of(int64_t frame) const;

  /// Throws UsageError unless the numbers are positive and of a possible magnitude.
  void validate() const;

  bool operator==(const Compression&) const = default;
};

/// The order of a sequence: `extra_before` tokens, a frames x rows x columns grid, and
/// `extra_after` tokens. Extra tokens are class tokens, keyframes and references.
struct TokenLayout {
  int64_t frames = 1;
  int64_t rows = 1;
  int64_t columns = 1;
  int64_t extra_before = 0;
  int64_t extra_after = 0;
  Compression compression = {};  ///< It relates masks and videos to the grid.

  /// Without the extra tokens.
  [[nodiscard]] TokenLayout grid() const { return {frames, rows, columns, 0, 0, compression}; }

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

  /// Whether the tokens lie alike, whatever their compression.
  bool operator==(const TokenLayout& other) const;
};

/// Reads "FxHxW".
[[nodiscard]] TokenLayout parse_grid(std::string_view text);

}  // namespace headscope
