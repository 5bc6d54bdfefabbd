#pragma once

#include <optional>
#include <vector>

#include "core/fail.h"
#include "headscope/run.h"
#include "store/json.h"
#include "store/limits.h"
#include "store/segments.h"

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
  kLayouts,  ///< Counts from 1 in the index's list. 0, or a table without it, means the stage's.
  kColumnCount
};

enum ValueColumn { kSigma, kScale, kValueColumnCount };

[[nodiscard]] std::optional<TokenLayout> layout_from_json(const Json& json);

[[nodiscard]] Json stages_to_json(const std::vector<Stage>& stages);
[[nodiscard]] std::vector<Stage> stages_from_json(const Json& list);

[[nodiscard]] Json block_lists_to_json(const BlockLists& lists);
[[nodiscard]] BlockLists block_lists_from_json(const Json& json);

}  // namespace headscope::run_format
