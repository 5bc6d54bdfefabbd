// From the few numbers that an engine makes of a head's rows to that head's metrics.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <utility>

#include "kernels/plan.h"
#include "kernels/row_columns.h"

namespace headscope {

[[nodiscard]] inline int64_t first_probe_column(const ProfileShape& plan) {
  return plan.layout ? kRowColumnCount : kRowSpatial;
}

[[nodiscard]] inline int64_t column_count(const ProfileShape& plan) {
  return first_probe_column(plan) + std::ssize(plan.probes);
}

/// The first of a plan's rows that lies on the grid, and the one after the last.
[[nodiscard]] std::pair<int, int> rows_on_grid(const ProfilePlan& plan);

/// The share of the largest possible entropy that one nat is; 0 with one key.
[[nodiscard]] double per_nat(const ProfileShape& plan);

/// `SummaryField`s for each `RowColumn`.
using HeadSummary = std::array<std::array<double, kSummaryFieldCount>, kRowColumnCount>;

/// Fills in the metrics and errors of one head that has live rows.
void write_metrics(const ProfileShape& plan, const HeadSummary& summary, int64_t batch,
                   int64_t head, Profile& profile);

// An engine on a device leaves a profile there as two fp32 arrays. The summaries are [batch, heads,
// first_probe_column, fields]. The maps are those of the keys, of the queries and of each probe,
// end to end, each [batch, heads, tokens].

[[nodiscard]] int64_t summary_floats(const ProfileShape& plan);
[[nodiscard]] int64_t map_floats(const ProfileShape& plan);

/// A profile that has no maps yet.
[[nodiscard]] Profile profile_from(const ProfileShape& plan, std::span<const float> summaries);

/// The profile's maps share the memory of `maps`.
void set_maps(const ProfileShape& plan, const Tensor& maps, Profile& profile);

}  // namespace headscope
