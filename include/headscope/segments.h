#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace headscope {

/// The name of the segment that holds the frames x rows x columns grid.
inline constexpr std::string_view kGridSegment = "grid";

/// The prompt's tokens. In a sequence that holds the grid too, words are counted from their start.
inline constexpr std::string_view kTextSegment = "text";

/// Tokens that only fill a sequence up. Their queries count in no metric or map.
inline constexpr std::string_view kPaddingSegment = "padding";

/// The tokens of a picture or clip that the model is shown, which a reference edit weights.
inline constexpr std::string_view kReferenceSegment = "reference";

/// A stretch of a sequence whose tokens are of one kind, such as "text", "class" or "reference".
struct Segment {
  std::string name;
  int64_t tokens = 0;

  bool operator==(const Segment&) const = default;
};

/// What the queries and the keys of a stream are made of, in order. An empty list is unknown.
/// A name may come twice, except for the grid's.
///
/// Each name among the keys, but the grid's, gives the stream's records a column `on_NAME`: the
/// share of the grid queries' attention on it, or of all queries' if none lies on a grid.
struct StreamSegments {
  std::vector<Segment> queries = {};
  std::vector<Segment> keys = {};

  bool operator==(const StreamSegments&) const = default;
};

}  // namespace headscope
