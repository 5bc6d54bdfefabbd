#include "analysis/stored_maps.h"

#include <algorithm>

#include "analysis/recompute.h"
#include "analysis/weighted_mean.h"
#include "core/convert.h"
#include "core/not_captured.h"
#include "core/numbers.h"
#include "core/text.h"
#include "store/arrays.h"

namespace headscope {
namespace {

/// A map of one record, and the number of steps that it stands for.
struct MapSource {
  const StoredTensor* maps = nullptr;
  int steps = 0;
  float factor = 1;
};

MapSource find_source(const HeadSet& set, const Head& head, const Record& record,
                      const std::string& name) {
  if (const StoredTensor* maps = record.find(name)) {
    return {maps, 1, 1 / arrays::stored_factor(name, record.keys)};
  }
  const StoredTensor* means = record.find(arrays::kMeanPrefix + name);
  const int steps = arrays::mean_steps_of(record, head.index_in(record));
  if (means == nullptr || steps < 1 || (set.step_is_chosen() && steps > 1)) return {};
  return {means, steps};
}

bool has_mean(const HeadSet& set, const std::string& name) {
  const auto& records = set.run().records;
  return std::any_of(records.begin(), records.end(), [&](const auto& entry) {
    return entry.second.site.stream == set.site().stream &&
           entry.second.find(arrays::kMeanPrefix + name) != nullptr;
  });
}

}  // namespace

Tensor one_map(HeadSet set, const std::string& name) {
  narrow_to_map(set, name);
  return stored_map(set, set.heads().front(), name);
}

Tensor stored_map(const HeadSet& set, const Head& head, const std::string& name) {
  WeightedMean mean;
  for (const Record* record : head.records) {
    const MapSource source = find_source(set, head, *record, name);
    if (source.maps == nullptr) continue;
    const Tensor map = source.maps->load(head.index_in(*record));
    mean.add(convert(map, DType::kFloat32, source.factor), source.steps);
  }
  if (mean.result()) return *mean.result();
  if (const std::optional<Tensor> map = recomputed_map(head, name)) return *map;
  const Record& first = *head.records.front();
  return Tensor::full({name == arrays::kKeyMap ? first.keys : first.queries}, kNaN);
}

bool has_stored_map(const HeadSet& set, const std::string& name) {
  for (const Head& head : set.heads()) {
    for (const Record* record : head.records) {
      if (find_source(set, head, *record, name).maps != nullptr) return true;
    }
  }
  return false;
}

void narrow_to_map(HeadSet& set, const std::string& name) {
  if (has_stored_map(set, name)) return;
  const int64_t before = set.size();
  if (name.starts_with(arrays::kProbePrefix) || !narrow_to_kept(set)) require_stored_map(set, name);
  if (set.size() < before) {
    set.add_note(
        fmt::format("the run holds this map only for its {} kept heads; capture with "
                    "maps='steps' for all",
                    set.size()));
  }
}

void require_stored_map(const HeadSet& set, const std::string& name) {
  if (has_stored_map(set, name)) return;
  if (set.step_is_chosen() && has_mean(set, name)) {
    fail<NotCaptured>(
        "the run holds this map only as a mean over steps; leave out the step, or capture with "
        "maps='steps'");
  }
  if (name.starts_with(arrays::kProbePrefix)) {
    fail<NotCaptured>(
        "the run has no probe '{}' on {}; it holds {} (capture's probes= records more)",
        excerpt(name.substr(std::string_view(arrays::kProbePrefix).size())),
        name_of(set.site().stream), describe_probes(set.run()));
  }
  if (has_stored_map(set, arrays::kKeyMap)) {
    fail<NotCaptured>(
        "the run holds key maps but no query maps here, as an import does; capture with "
        "maps='mean'");
  }
  fail<NotCaptured>("the run holds metrics but no maps; capture with maps='mean' or maps='steps'");
}

std::vector<std::string> probe_names(const Run& run, Stream stream) {
  std::vector<std::string> names;
  for (const auto& [key, record] : run.records) {
    if (record.site.stream != stream) continue;
    for (const auto& [array_name, array] : record.arrays) {
      std::string_view name = array_name;
      remove_prefix(name, arrays::kMeanPrefix);
      if (remove_prefix(name, arrays::kProbePrefix)) names.emplace_back(name);
    }
  }
  sort_unique(names);
  return names;
}

std::string describe_probes(const Run& run) {
  std::vector<std::string> held;
  for (const Stream stream : run.streams()) {
    for (const std::string& name : probe_names(run, stream)) {
      held.push_back(fmt::format("'{}' on {}", excerpt(name), name_of(stream)));
    }
  }
  return held.empty() ? "none" : fmt::format("{}", fmt::join(held, ", "));
}

Tensor key_map(const Run& run, const HeadQuery& query) {
  return one_map({run, selection_of(query)}, arrays::kKeyMap);
}

Tensor query_map(const Run& run, const HeadQuery& query) {
  return one_map({run, selection_of(query)}, arrays::kQueryMap);
}

Tensor probe_map(const Run& run, const std::string& name, const HeadQuery& query) {
  return one_map({run, selection_of(query)}, arrays::kProbePrefix + name);
}

}  // namespace headscope
