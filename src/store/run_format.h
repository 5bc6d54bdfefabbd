#pragma once

#include <array>
#include <optional>

#include "core/fail.h"
#include "headscope/run.h"
#include "store/json.h"
#include "store/limits.h"

/// What the writer and the reader of run files agree on; see docs/run-format.md.
namespace headscope::run_format {

inline constexpr const char* kVersionKey = "headscope_format";
inline constexpr const char* kIndexKey = "headscope_index";
inline constexpr const char* kIndexChecksumKey = "headscope_index_crc";
inline constexpr const char* kRecordsTensor = "records";
inline constexpr const char* kRecordValuesTensor = "record_values";
inline constexpr const char* kOwnersSuffix = ".owners";
inline constexpr const char* kChecksumsSuffix = ".crc";

enum Column {
  kStage,
  kStep,
  kEvaluation,
  kPass,
  kStream,
  kBlock,
  kRow,
  kQueries,
  kKeys,
  kCausal,
  kMeanSteps,
  kHeads,
  kQkHeads,
  kVHeads,
  kColumnCount
};

enum ValueColumn { kSigma, kScale, kValueColumnCount };

[[nodiscard]] inline Json layout_to_json(const std::optional<TokenLayout>& layout) {
  if (!layout) return nullptr;
  return {{"grid", {layout->frames, layout->rows, layout->columns}},
          {"extra", {layout->extra_before, layout->extra_after}}};
}

[[nodiscard]] inline std::optional<TokenLayout> layout_from_json(const Json& json) {
  if (json.is_null()) return std::nullopt;
  const auto [frames, rows, columns] = json.at("grid").get<std::array<int64_t, 3>>();
  const auto [before, after] = json.value("extra", std::array<int64_t, 2>{});
  const TokenLayout layout{frames, rows, columns, before, after};
  layout.validate();
  if (layout.tokens() > limits::kTokens) {
    fail("its grid has {} tokens, over the limit of {}", layout.tokens(), limits::kTokens);
  }
  return layout;
}

[[nodiscard]] inline Json stages_to_json(const std::vector<Stage>& stages) {
  Json list = Json::array();
  for (const Stage& stage : stages) {
    list.push_back(
        {{"video", layout_to_json(stage.video)}, {"audio", layout_to_json(stage.audio)}});
  }
  return list;
}

}  // namespace headscope::run_format
