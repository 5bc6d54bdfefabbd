#pragma once

#include <map>
#include <string>
#include <vector>

#include "headscope/sweep.h"

/// Which heads a sweep tries, and against which.
namespace headscope::sweeping {

using HeadCounts = std::map<int, int>;

/// Such as "2:1,3 | 4:0".
[[nodiscard]] std::string name_of_group(const HeadGroup& group);

/// Without the text refiners that the options do not name.
[[nodiscard]] HeadCounts heads_to_try(const SweepOptions& options, HeadCounts model);

[[nodiscard]] std::vector<HeadGroup> candidate_groups(const SweepOptions& options,
                                                      const HeadCounts& model);

/// The heads of all the groups, sorted.
[[nodiscard]] HeadGroup joined(const std::vector<HeadGroup>& groups);

[[nodiscard]] std::vector<HeadGroup> split_by_block(const HeadGroup& heads);

/// For each group, its control groups: as many heads, from the same blocks where those have any to
/// spare, and no candidates where that can be helped.
[[nodiscard]] std::map<HeadGroup, std::vector<HeadGroup>> draw_controls(
    const std::vector<HeadGroup>& groups, const HeadCounts& model, int count, uint64_t seed);

}  // namespace headscope::sweeping
