#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "headscope/clip.h"
#include "headscope/run.h"
#include "headscope/selection.h"
#include "headscope/table.h"

namespace headscope {

/// Shares of the frame if no edge is above 1, and otherwise pixels.
struct Box {
  double left = 0;
  double top = 0;
  double right = 1;
  double bottom = 1;

  /// Width and height, for a box in pixels. Default: LTX-2's 32 pixels a token.
  std::optional<std::array<int64_t, 2>> frame_size = {};
};

/// Reads "left,top,right,bottom", and a frame size such as "1280x720".
[[nodiscard]] Box parse_box(std::string_view edges,
                            const std::optional<std::string>& frame_size = {});

/// Reads "1280x720".
[[nodiscard]] std::array<int64_t, 2> parse_frame_size(std::string_view text);

/// A region of the video. In an image it is the opaque part if any of it is transparent, and
/// otherwise the bright part. A clip of F, 2F or about 8(F-1)+1 frames follows a moving subject.
struct ZoneMask {
  std::variant<Box, Clip> shape = {};
  double threshold = 0.5;  ///< A token is in the zone if more than this share of it is covered.
  bool invert = false;
  bool aggregate_time = true;  ///< False takes frame 0 alone.
  bool is_soft = false;        ///< For an edit: a token counts by the share of it that is covered.
};

/// A mask on a grid.
struct Zone {
  TokenLayout layout;       ///< The part of the grid that counts: all frames, or the first.
  std::vector<int> tokens;  ///< Ascending token numbers; never empty.
  std::vector<std::string> notes;
};

[[nodiscard]] Zone make_zone(const ZoneMask& mask, const TokenLayout& layout);

struct ZoneOptions {
  std::string mode = "key_mass";  ///< Or query_mass, both, within.

  /// For query_mass: a probe's name or a list of text tokens, whose attention replaces focus.
  std::optional<std::string> word = {};
};

struct ZoneRanking {
  std::string mode;
  std::vector<HeadValue> ratios;  ///< Highest first. Uniform attention gives 1.
  Zone zone;
  Remarks remarks;

  [[nodiscard]] Table table(std::optional<int> top = {}) const;
};

/// Ranks heads by how much more of their attention falls on a zone than its size would give it.
[[nodiscard]] ZoneRanking rank_zone(const Run& run, const ZoneMask& mask,
                                    const ZoneOptions& options = {},
                                    const Selection& selection = {},
                                    const Execution& execution = {});

}  // namespace headscope
