// What the tokens of a stream are: as its host declared them, or else as its kind implies.
#include "analysis/stream_segments.h"

#include "core/fail.h"
#include "core/numbers.h"
#include "core/streams.h"
#include "headscope/analysis.h"
#include "store/segments.h"

namespace headscope {
namespace {

TokenKind kind_on(Stream stream, Side side) {
  return side == Side::kKeys ? kind_of(stream).keys : kind_of(stream).queries;
}

/// Null unless they were declared, and fit the record.
const std::vector<Segment>* declared_segments(const Record& record, Side side, const Stage& stage) {
  const auto found = stage.segments.find(record.site.stream);
  if (found == stage.segments.end()) return nullptr;
  const auto& segments = side == Side::kKeys ? found->second.keys : found->second.queries;
  return !segments.empty() && count_tokens(segments) == count_on(record, side) ? &segments
                                                                               : nullptr;
}

std::vector<Segment> implied_segments(const Record& record, Side side, const Stage& stage) {
  if (stage.video && lies_on_grid(record, side, stage)) {
    std::vector<Segment> segments = {{"extra", stage.video->extra_before},
                                     {std::string(kGridSegment), stage.video->grid_tokens()},
                                     {"extra", stage.video->extra_after}};
    std::erase_if(segments, [](const Segment& segment) { return segment.tokens == 0; });
    return segments;
  }
  const std::string_view kind = token_kind(record.site.stream, side);
  if (kind == "token") return {};
  return {{std::string(kind.substr(0, kind.find(' '))), count_on(record, side)}};
}

}  // namespace

int64_t count_on(const Record& record, Side side) {
  return side == Side::kKeys ? record.keys : record.queries;
}

std::string_view token_kind(Stream stream, Side side) {
  constexpr std::array kNames = {"token", "video token", "audio token", "text token"};
  return kNames.at(static_cast<size_t>(kind_on(stream, side)));
}

bool lies_on_grid(const Record& record, Side side, const Stage& stage) {
  if (!stage.video || count_on(record, side) != stage.video->tokens()) return false;
  const Stream stream = record.site.stream;
  if (names_its_tokens(stream)) return kind_on(stream, side) == TokenKind::kVideo;
  if (const std::vector<Segment>* declared = declared_segments(record, side, stage)) {
    const int64_t first = stage.video->extra_before;
    return grid_span(*declared) == std::pair(first, first + stage.video->grid_tokens());
  }
  return is_self_attention(stream) || side == Side::kQueries || record.queries != record.keys;
}

std::vector<int> joint_text_keys(const Record& record) {
  if (!record.layouts) return {};
  const std::vector<Segment>* keys = declared_segments(record, Side::kKeys, *record.layouts);
  return keys != nullptr && is_joint(*keys) ? tokens_named(*keys, kTextSegment)
                                            : std::vector<int>();
}

std::vector<int> counted_queries(const Record& record) {
  const std::vector<Segment>* queries =
      record.layouts ? declared_segments(record, Side::kQueries, *record.layouts) : nullptr;
  const auto counted = queries != nullptr ? without_padding(*queries) : std::nullopt;
  return counted.value_or(IndexList()).below(record.queries);
}

std::vector<std::map<Stream, StreamSegments>> run_segments(const Run& run) {
  std::vector<std::map<Stream, StreamSegments>> stages(run.stages.size());
  for (const auto& [key, record] : run.records) {
    const Stage& stage = run.stages.at(record.site.stage);
    StreamSegments& found = stages.at(record.site.stage)[record.site.stream];
    if (const auto given = stage.segments.find(record.site.stream);
        given != stage.segments.end() && found == StreamSegments{}) {
      found = given->second;
    }
    if (found.queries.empty()) found.queries = implied_segments(record, Side::kQueries, stage);
    if (found.keys.empty()) found.keys = implied_segments(record, Side::kKeys, stage);
  }
  return stages;
}

}  // namespace headscope
