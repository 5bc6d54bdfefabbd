#pragma once

#include <vector>

#include "headscope/run.h"

namespace headscope {

/// Joins runs of one generation that hold different streams, blocks, heads, steps or passes.
/// Runs that disagree on the model, a grid, a sigma, the sampling or a record are a UsageError.
[[nodiscard]] Run merge_runs(const std::vector<const Run*>& runs);

}  // namespace headscope
