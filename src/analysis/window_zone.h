#pragma once

#include "analysis/head_set.h"
#include "headscope/zone.h"

/// A mask is of the whole clip, and a run that was sampled in context windows holds only parts.
namespace headscope {

/// The selection's heads. Where it leaves the window open, in the one with most of the mask.
[[nodiscard]] HeadSet heads_for_zone(const Run& run, const ZoneMask& mask,
                                     const Selection& selection,
                                     const std::vector<Stream>& preferred = {});

/// The mask's tokens on the set's own grid.
[[nodiscard]] Zone zone_of(const HeadSet& set, const ZoneMask& mask, const TokenLayout& layout);

/// Adds a note if the set's maps are a mean over different windows.
void note_shifting(const HeadSet& set, std::vector<std::string>& notes);

}  // namespace headscope
