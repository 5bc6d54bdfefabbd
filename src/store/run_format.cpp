#include "store/run_format.h"

#include <array>

#include "core/numbers.h"

namespace headscope::run_format {
namespace {

Json layout_to_json(const std::optional<TokenLayout>& layout) {
  if (!layout) return nullptr;
  Json json = {{"grid", {layout->frames, layout->rows, layout->columns}},
               {"extra", {layout->extra_before, layout->extra_after}}};
  if (const Compression& own = layout->compression; own != Compression{}) {
    json["compression"] = {own.first_frames, own.later_frames, own.period, own.pixels};
  }
  return json;
}

}  // namespace

std::optional<TokenLayout> layout_from_json(const Json& json) {
  if (json.is_null()) return std::nullopt;
  const auto [frames, rows, columns] = json.at("grid").get<std::array<int64_t, 3>>();
  const auto [before, after] = json.value("extra", std::array<int64_t, 2>{});
  TokenLayout layout{frames, rows, columns, before, after};
  if (json.contains("compression")) {
    const auto [first, later, period, pixels] = json["compression"].get<std::array<int64_t, 4>>();
    layout.compression = {first, later, period, pixels};
  }
  layout.validate();
  if (layout.tokens() > limits::kTokens) {
    fail("its grid has {} tokens, over the limit of {}", layout.tokens(), limits::kTokens);
  }
  return layout;
}

Json stages_to_json(const std::vector<Stage>& stages) {
  Json list = Json::array();
  for (const Stage& stage : stages) {
    list.push_back(
        {{"video", layout_to_json(stage.video)}, {"audio", layout_to_json(stage.audio)}});
    if (!stage.segments.empty()) list.back()["segments"] = segments_to_json(stage.segments);
    if (!stage.model.empty()) list.back()["model"] = stage.model;
  }
  return list;
}

std::vector<Stage> stages_from_json(const Json& list) {
  std::vector<Stage> stages;
  for (const Json& stage : list) {
    stages.push_back({layout_from_json(stage.at("video")), layout_from_json(stage.at("audio")),
                      segments_from_json(stage.value("segments", Json::object())),
                      stage.value("model", "")});
  }
  return stages;
}

Json block_lists_to_json(const BlockLists& lists) {
  Json json = Json::array();
  for (const BlockList& list : lists) {
    json.push_back({{"path", list.path},
                    {"first", list.first},
                    {"count", list.count},
                    {"kind", kBlockKindNames.at(static_cast<size_t>(list.kind))}});
  }
  return json;
}

BlockLists block_lists_from_json(const Json& json) {
  BlockLists lists;
  for (const Json& list : json) {
    const auto first = list.at("first").get<int64_t>();
    const auto count = list.at("count").get<int64_t>();
    if (std::min(first, count) < 0 || std::max(first, count) > limits::kBlocks) {
      fail("a list of blocks holds a number out of range");
    }
    // A kind from a later release is taken for main blocks.
    const int64_t kind = index_of(kBlockKindNames, list.value("kind", "")).value_or(0);
    lists.push_back({list.at("path").get<std::string>(), static_cast<int>(first),
                     static_cast<int>(count), static_cast<BlockKind>(kind)});
  }
  return lists;
}

}  // namespace headscope::run_format
