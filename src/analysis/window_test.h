#pragma once

#include <optional>

#include "analysis/head_set.h"
#include "headscope/roles.h"

namespace headscope {

/// Over some queries of each of the head's records that keep v. Empty if none does, or if the grid
/// has one frame. It runs on the calling thread.
[[nodiscard]] std::optional<WindowErrors> window_errors(const Head& head, const TokenLayout& layout,
                                                        int queries);

}  // namespace headscope
