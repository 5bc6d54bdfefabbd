#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "kernels/row_statistics.h"

namespace headscope::cpu {

/// One pass over some heads and queries of a validated input, and the results wanted from it.
struct Job {
  const AttentionInput& input;
  std::span<const int> heads;
  std::span<const int> queries;  ///< Counted from the start of q.

  Tensor* output = nullptr;  ///< [batch, all queries, all heads, value dim]

  const ProfilePlan* plan = nullptr;
  RowStatistics* statistics = nullptr;
  int64_t first_row = 0;  ///< The row of `statistics` that the first query fills.

  Tensor* weights = nullptr;  ///< [batch, queries, weight_keys], for a single head.
  std::span<const int> weight_keys = {};

  std::optional<int64_t> only_row = {};  ///< Of the batch.
};

/// Runs the job on all threads. The result has the same bits for any number of them.
void run(const Job& job, const Execution& execution);

}  // namespace headscope::cpu
