#pragma once

#include <vector>

#include "headscope/run.h"

namespace headscope {

/// Joins runs of one generation that hold different streams, blocks, heads, steps or passes.
/// Runs that disagree on the model, a grid, a sigma, the sampling or a record are a UsageError.
[[nodiscard]] Run merge_runs(const std::vector<const Run*>& runs);

/// Joins the runs of sampler calls that followed one another, as further stages.
[[nodiscard]] Run chain_runs(const std::vector<const Run*>& runs);

/// Without imported maps, and without the q and k of records that keep no v.
[[nodiscard]] Run without_full_maps(Run run);

}  // namespace headscope
