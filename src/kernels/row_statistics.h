#pragma once

#include <cstdint>

#include "kernels/summary.h"

namespace headscope {

/// All that the cpu engine computes. `summarize` makes the profile from it.
struct RowStatistics {
  explicit RowStatistics(const ProfilePlan& plan);

  Tensor values;      ///< fp32 [batch, heads, columns, rows]
  Tensor key_mass;    ///< fp64 [batch, heads, keys]: attention summed over the live rows.
  Tensor non_finite;  ///< bool [batch, heads]
};

[[nodiscard]] Profile summarize(const ProfilePlan& plan, const RowStatistics& statistics,
                                int threads = 0);

}  // namespace headscope
