#include "headscope/metrics.h"

#include <string>
#include <vector>

#include "core/fail.h"
#include "core/text.h"

namespace headscope {

Metric parse_metric(std::string_view name) {
  const std::string plain = normalize_typed(trim(name));
  std::vector<std::string_view> names;
  for (const MetricInfo& metric : kMetrics) {
    if (metric.name == plain) return static_cast<Metric>(names.size());
    names.push_back(metric.name);
  }
  fail("there is no metric '{}'; choose from {}", excerpt(name), fmt::join(names, ", "));
}

}  // namespace headscope
