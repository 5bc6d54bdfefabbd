#pragma once

#include <cstdint>

#include "kernels/plan.h"

namespace headscope {

/// What an engine measures for each query. The engines in Python keep to the same order.
/// Distances come as a mean and a variance about it, because raw second moments cancel in fp32.
enum RowColumn {
  kRowEntropy,  ///< NaN marks a dead query.
  kRowSink,
  // The rest are present only with a layout. Each probe has a column after the last.
  kRowSpatial,
  kRowTemporal,
  kRowExtra,
  kRowTube,
  kRowFrameMean,  ///< Over the keys on the grid; 0 if they have no mass.
  kRowFrameVariance,
  kRowDistanceMean,  ///< Over the keys of the query's frame; 0 if they have no mass.
  kRowDistanceVariance,
  kRowColumnCount
};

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

[[nodiscard]] Profile summarize(const ProfilePlan& plan, const RowStatistics& statistics);

}  // namespace headscope
