#pragma once

#include <vector>

#include "headscope/conditioning.h"
#include "headscope/edits.h"

namespace headscope {

/// Lays reference edits, in their order, over the last of the tokens that follow the grid.
[[nodiscard]] ConditionedSequence place_references(const std::vector<const Edit*>& references,
                                                   const TokenLayout& video);

}  // namespace headscope
