#pragma once

#include <optional>
#include <string>
#include <vector>

#include "forward/step_tracker.h"

/// Whether the grids and segments of a forward are sound, and fit its calls.
namespace headscope {

/// The grid that a stream's positional metrics are measured on, if it is of a kind that has one.
[[nodiscard]] std::optional<TokenLayout> positional_grid(const Stage& stage, Stream stream);

[[nodiscard]] bool grid_fits(const TokenLayout& layout, const CallShape& call);
[[nodiscard]] bool segments_fit(const StreamSegments& segments, const CallShape& call);

/// Throws UsageError if a stage's segments are malformed, or disagree with its grids.
void check_stage_segments(const Stage& stage);

/// Warnings of the calls that the present forward's layouts do not fit. Throws UsageError if the
/// user gave a grid or segments that fit none.
[[nodiscard]] std::vector<std::string> find_misfits(const StepTracker& now,
                                                    const std::vector<CallShape>& calls);

}  // namespace headscope
