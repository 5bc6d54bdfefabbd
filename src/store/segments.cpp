#include "store/segments.h"

#include "core/fail.h"
#include "core/numbers.h"
#include "core/text.h"
#include "store/columns.h"
#include "store/limits.h"

namespace headscope {
namespace {

Json segment_list_to_json(const std::vector<Segment>& segments) {
  Json list = Json::array();
  for (const Segment& segment : segments) {
    list.push_back(Json::array({segment.name, segment.tokens}));
  }
  return list;
}

std::vector<Segment> segment_list_from_json(const Json& list) {
  std::vector<Segment> segments;
  for (const Json& pair : list) {
    segments.push_back({pair.at(0).get<std::string>(), pair.at(1).get<int64_t>()});
  }
  check_segments(segments);
  return segments;
}

}  // namespace

int64_t count_tokens(const std::vector<Segment>& segments) {
  int64_t count = 0;
  for (const Segment& segment : segments) {
    count += segment.tokens;
  }
  return count;
}

std::optional<std::pair<int64_t, int64_t>> grid_span(const std::vector<Segment>& segments) {
  int64_t first = 0;
  for (const Segment& segment : segments) {
    if (segment.name == kGridSegment) return std::pair(first, first + segment.tokens);
    first += segment.tokens;
  }
  return std::nullopt;
}

std::vector<int> tokens_named(const std::vector<Segment>& segments, std::string_view name) {
  std::vector<int> tokens;
  int64_t first = 0;
  for (const Segment& segment : segments) {
    for (int64_t i = 0; segment.name == name && i < segment.tokens; ++i) {
      tokens.push_back(static_cast<int>(first + i));
    }
    first += segment.tokens;
  }
  return tokens;
}

bool is_joint(const std::vector<Segment>& segments) {
  const auto is_text = [](const Segment& one) {
    return one.name == kTextSegment && one.tokens > 0;
  };
  return grid_span(segments) && std::ranges::any_of(segments, is_text);
}

std::optional<IndexList> without_padding(const std::vector<Segment>& segments) {
  std::vector<std::string> ranges;
  bool has_padding = false;
  int64_t first = 0;
  for (const Segment& segment : segments) {
    if (segment.tokens == 0) continue;
    if (segment.name == kPaddingSegment) {
      has_padding = true;
    } else {
      ranges.push_back(fmt::format("{}-{}", first, first + segment.tokens - 1));
    }
    first += segment.tokens;
  }
  if (!has_padding || ranges.empty()) return std::nullopt;
  return IndexList(fmt::format("{}", fmt::join(ranges, ",")), "query");
}

std::string describe_segments(const std::vector<Segment>& segments) {
  std::vector<std::string> parts;
  parts.reserve(segments.size());
  for (const Segment& segment : segments) {
    parts.push_back(fmt::format("{} {}", segment.name, segment.tokens));
  }
  return excerpt(fmt::format("{}", fmt::join(parts, ", ")), 200);
}

void check_segments(const std::vector<Segment>& segments) {
  if (std::ssize(segments) > limits::kSegments) {
    fail("a sequence may have {} segments, not {}", limits::kSegments, segments.size());
  }
  int grids = 0;
  for (const Segment& segment : segments) {
    columns::check_segment_name(segment.name);
    if (segment.tokens < 0 || segment.tokens > limits::kTokens) {
      fail("the segment '{}' has {} tokens; give from 0 to {}", segment.name, segment.tokens,
           limits::kTokens);
    }
    if (segment.name == kGridSegment && ++grids > 1) {
      fail("a sequence has one grid; give the other a name, such as reference, and its tokens");
    }
  }
}

Json segments_to_json(const std::map<Stream, StreamSegments>& segments) {
  Json json = Json::object();
  for (const auto& [stream, sides] : segments) {
    json[std::string(name_of(stream))] = {{"queries", segment_list_to_json(sides.queries)},
                                          {"keys", segment_list_to_json(sides.keys)}};
  }
  return json;
}

std::map<Stream, StreamSegments> segments_from_json(const Json& json) {
  std::map<Stream, StreamSegments> segments;
  for (const auto& [name, sides] : json.items()) {
    segments[stream_named(name)] = {segment_list_from_json(sides.at("queries")),
                                    segment_list_from_json(sides.at("keys"))};
  }
  return segments;
}

}  // namespace headscope
