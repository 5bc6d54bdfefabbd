#pragma once

#include <algorithm>
#include <cmath>
#include <optional>
#include <tuple>
#include <vector>

#include "analysis/metric_column.h"
#include "analysis/non_finite.h"
#include "core/fail.h"
#include "core/text.h"

namespace headscope {

/// Sorts rows that have a `block` and a `head` by a score: highest first and NaN last. Ties go to
/// the lower block, then the lower head.
template <typename Row, typename Score>
void rank_heads(std::vector<Row>& rows, Score score) {
  const auto place = [&](const Row& row) {
    const double value = score(row);
    return std::tuple(std::isnan(value), std::isnan(value) ? 0 : -value, row.block, row.head);
  };
  std::sort(rows.begin(), rows.end(),
            [&](const Row& a, const Row& b) { return place(a) < place(b); });
}

[[noreturn]] inline void fail_without_metric(const MetricColumn& metric) {
  if (!metric.built_in()) {
    fail("no head here has a value for {}; choose a stream, pass, block and step that recorded it",
         excerpt(metric.name()));
  }
  fail(
      "no head here has a value for {}; positional metrics need self-attention with a grid (for "
      "an unknown model, capture with grid=(frames, rows, columns)), and an import or "
      "an older run may lack a metric",
      metric.name());
}

/// `nan_heads` are those among the heads that were asked for.
[[noreturn]] inline void fail_without_metric(const MetricColumn& metric,
                                             const NanHeads& nan_heads) {
  if (nan_heads.empty() || !metric.built_in()) fail_without_metric(metric);
  fail("no head here has a value for {}: {}; any others lack it, as do all without a grid",
       metric.name(), nan_heads.describe());
}

/// How many of `count` rows a `top` option leaves.
[[nodiscard]] inline int64_t top_count(std::optional<int> top, int64_t count) {
  if (top && *top < 1) fail("top={} would list nothing; give at least 1", *top);
  return top ? std::min<int64_t>(*top, count) : count;
}

}  // namespace headscope
