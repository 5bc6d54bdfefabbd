#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "headscope/run.h"

namespace headscope {

enum class Side { kQueries, kKeys };

[[nodiscard]] int64_t count_on(const Record& record, Side side);

/// "video token", "text token", "audio token", or "token" if the stream does not say.
[[nodiscard]] std::string_view token_kind(Stream stream, Side side);

/// Whether a record's tokens on one side are the stage's video grid, with what lies around it.
[[nodiscard]] bool lies_on_grid(const Record& record, Side side, const Stage& stage);

/// The keys that are the prompt's tokens, if the record's sequence holds the grid too.
[[nodiscard]] std::vector<int> joint_text_keys(const Record& record);

/// All but those of padding.
[[nodiscard]] std::vector<int> counted_queries(const Record& record);

}  // namespace headscope
