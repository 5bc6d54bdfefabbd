#pragma once

#include <array>
#include <string>
#include <string_view>

#include "headscope/run.h"

/// Columns: per-head numbers that a record stores by name, beside its built-in metrics.
namespace headscope::columns {

/// What a table of metrics says of each row, before the metrics.
inline constexpr std::array<std::string_view, 8> kLabels = {
    "stream", "block", "head", "stage", "step", "evaluation", "sigma", "pass"};

inline constexpr std::string_view kBlockName = "block_name";
inline constexpr std::string_view kOutputNorm = "output_norm";
inline constexpr std::string_view kSegmentPrefix = "on_";
inline constexpr std::string_view kErrorSuffix = "_error";

/// The names of the arrays that hold a column's values and its standard errors.
[[nodiscard]] std::string values_array(std::string_view column);
[[nodiscard]] std::string errors_array(std::string_view column);

/// Whether an array holds either.
[[nodiscard]] bool is_array(std::string_view array);

/// The column that measures the attention on a segment.
[[nodiscard]] std::string of_segment(std::string_view segment);

/// Throws UsageError unless a user may give a column, or a segment, this name.
void check_own_name(std::string_view name);
void check_segment_name(std::string_view name);

/// Throws UsageError if a run would have too many.
void check_count(size_t count);

}  // namespace headscope::columns
