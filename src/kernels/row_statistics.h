#pragma once

#include <cstdint>

#include "kernels/plan.h"
#include "kernels/row_columns.h"

namespace headscope {

[[nodiscard]] inline int64_t first_probe_column(const ProfilePlan& plan) {
  return plan.layout ? kRowColumnCount : kRowSpatial;
}

[[nodiscard]] inline int64_t column_count(const ProfilePlan& plan) {
  return first_probe_column(plan) + std::ssize(plan.probes);
}

/// All that a fast engine computes. `summarize` makes the profile from it, the same way for each.
struct RowStatistics {
  explicit RowStatistics(const ProfilePlan& plan);

  Tensor values;      ///< fp32 [batch, heads, columns, rows]
  Tensor key_mass;    ///< fp64 [batch, heads, keys]: attention summed over the live rows.
  Tensor non_finite;  ///< bool [batch, heads]
};

[[nodiscard]] Profile summarize(const ProfilePlan& plan, const RowStatistics& statistics,
                                int threads = 0);

}  // namespace headscope
