// The key, query and probe maps that a capture stored.
#include <cstring>
#include <set>

#include "analysis/record_set.h"
#include "analysis/weighted_mean.h"
#include "core/convert.h"
#include "core/numbers.h"
#include "core/text.h"
#include "store/arrays.h"

namespace headscope {
namespace {

std::optional<Tensor> stored_map(const Run& run, const std::string& name, const HeadQuery& query) {
  WeightedMean mean;
  for (const Record* record : find_head(run, query)) {
    const int64_t index = index_of(record->heads, query.head).value();
    if (const StoredTensor* map = record->find(name)) {
      const float factor = 1 / arrays::stored_factor(name, record->keys);
      mean.add(convert(map->load(index), DType::kFloat32, factor));
    }
    const StoredTensor* map = record->find(arrays::kMeanPrefix + name);
    if (map != nullptr && (!query.step || record->mean_steps == 1)) {
      mean.add(convert(map->load(index), DType::kFloat32), record->mean_steps);
    }
  }
  return mean.result();
}

/// The map, or nothing if the capture kept none at all.
std::optional<Tensor> find_map(const Run& run, const std::string& name, const HeadQuery& query) {
  std::optional<Tensor> map = stored_map(run, name, query);
  HeadQuery any_step = query;
  any_step.step.reset();
  if (!map && query.step && stored_map(run, name, any_step)) {
    fail(
        "the run holds this map only as a mean over steps; leave out the step, or capture with "
        "maps='steps'");
  }
  return map;
}

Tensor require_map(const Run& run, const std::string& name, const HeadQuery& query) {
  if (std::optional<Tensor> map = find_map(run, name, query)) return *map;
  fail("the run holds metrics but no maps; capture with maps='mean' or maps='steps'");
}

}  // namespace

Tensor key_map(const Run& run, const HeadQuery& query) {
  return require_map(run, arrays::kKeyMap, query);
}

Tensor query_map(const Run& run, const HeadQuery& query) {
  return require_map(run, arrays::kQueryMap, query);
}

Tensor probe_map(const Run& run, const std::string& name, const HeadQuery& query) {
  if (std::optional<Tensor> map = find_map(run, arrays::kProbePrefix + name, query)) return *map;
  std::set<std::string> held;
  for (const auto& [key, record] : run.records) {
    for (const auto& [array_name, array] : record.arrays) {
      const size_t prefix = array_name.find(arrays::kProbePrefix);
      if (prefix == std::string::npos) continue;
      const std::string probe = array_name.substr(prefix + std::strlen(arrays::kProbePrefix));
      held.insert(fmt::format("'{}' on {}", excerpt(probe), name_of(record.site.stream)));
    }
  }
  if (held.empty()) held.insert("none");
  fail("the run has no probe '{}' on this stream; it holds {} (capture's probes= records more)",
       excerpt(name), fmt::join(held, ", "));
}

}  // namespace headscope
