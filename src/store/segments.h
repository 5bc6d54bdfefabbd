#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "headscope/run.h"
#include "headscope/selectors.h"
#include "store/json.h"

namespace headscope {

[[nodiscard]] int64_t count_tokens(const std::vector<Segment>& segments);

/// The grid's first token and the one after its last, if the segments have a grid.
[[nodiscard]] std::optional<std::pair<int64_t, int64_t>> grid_span(
    const std::vector<Segment>& segments);

/// Of all segments of that name, in order.
[[nodiscard]] std::vector<int> tokens_named(const std::vector<Segment>& segments,
                                            std::string_view name);

/// Whether one sequence holds both the grid and the prompt.
[[nodiscard]] bool is_joint(const std::vector<Segment>& segments);

/// All tokens but the padding. Empty if there is no padding, or nothing else.
[[nodiscard]] std::optional<IndexList> without_padding(const std::vector<Segment>& segments);

/// Such as "text 77, grid 288".
[[nodiscard]] std::string describe_segments(const std::vector<Segment>& segments);

/// Throws UsageError for a bad name or size, or a second grid.
void check_segments(const std::vector<Segment>& segments);

[[nodiscard]] Json segments_to_json(const std::map<Stream, StreamSegments>& segments);
[[nodiscard]] std::map<Stream, StreamSegments> segments_from_json(const Json& json);

}  // namespace headscope
