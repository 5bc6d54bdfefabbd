#pragma once

#include "headscope/zone.h"

namespace headscope {

/// For edits and sweeps: as `make_zone`, with the notes on how the mask was read, and without those
/// on ratios.
[[nodiscard]] Zone zone_to_edit(const ZoneMask& mask, const TokenLayout& layout);

/// How much each token of the grid counts, from 0 to 1. Adds those notes.
[[nodiscard]] std::vector<float> zone_weights(const ZoneMask& mask, const TokenLayout& grid,
                                              std::vector<std::string>& notes);

}  // namespace headscope
