#pragma once

#include <string>
#include <vector>

#include "headscope/sweep.h"

/// The statistics that sweeps and attributions share.
namespace headscope::sweeping {

[[nodiscard]] SweepResult::Effect effect_of(std::vector<double> by_seed);

/// Over the size of the first. 1 if they differ in length, or in which are finite.
[[nodiscard]] double relative_distance(const std::vector<double>& a, const std::vector<double>& b);

/// Throws if a result is further from the journal's than another kind of GPU would put it.
void check_distance(double distance, const std::string& what);

/// Spearman's. NaN if either side has only one value.
[[nodiscard]] double rank_correlation(const std::vector<double>& a, const std::vector<double>& b);

}  // namespace headscope::sweeping
