#include "capture/map_keeper.h"

#include <algorithm>
#include <utility>

#include "core/convert.h"
#include "store/arrays.h"

namespace headscope {
namespace {

/// The mean of `count` maps, from the mean of all but the last.
Tensor updated_mean(const Tensor& mean, const Tensor& last, int count) {
  Tensor result(DType::kFloat32, mean.shape());
  const float share = 1.0F / static_cast<float>(count);
  const std::span<const float> old_values = mean.values<const float>();
  std::transform(old_values.begin(), old_values.end(), last.values<const float>().begin(),
                 result.values<float>().begin(),
                 [share](float old, float value) { return old + (value - old) * share; });
  return result;
}

}  // namespace

MapKeeper::Series MapKeeper::series_of(Site site, int row, int64_t queries, int64_t keys) {
  site.step = 0;
  return {site, row, queries, keys};
}

bool MapKeeper::has_mean(const Site& site, int row, int64_t queries, int64_t keys) const {
  return first_records_.contains(series_of(site, row, queries, keys));
}

std::map<std::string, Tensor> MapKeeper::maps_of(const Profile& profile, int64_t batch) const {
  std::map<std::string, Tensor> maps;
  if (mode_ != MapMode::kNone) {
    maps[arrays::kKeyMap] = profile.key_map[batch];
    maps[arrays::kQueryMap] = profile.query_map[batch];
  }
  for (const auto& [name, probe] : profile.probes) {
    maps[arrays::kProbePrefix + name] = probe[batch];
  }
  return maps;
}

void MapKeeper::insert(Record record, const Profile& profile, int64_t batch, Run& run) {
  const std::map<std::string, Tensor> maps = maps_of(profile, batch);
  const Series series = series_of(record.site, record.row, record.queries, record.keys);
  const auto earlier = first_records_.find(series);
  if (mode_ == MapMode::kSteps) {
    for (const auto& [name, map] : maps) {
      record.arrays[name] = store_.store(convert(map, arrays::step_map_dtype(name, record.keys),
                                                 arrays::stored_factor(name, record.keys)));
    }
  } else if (earlier != first_records_.end() && earlier->second->heads == record.heads) {
    Record& first = *earlier->second;
    for (const auto& [name, map] : maps) {
      StoredTensor& mean = *first.arrays.at(arrays::kMeanPrefix + name);
      mean.replace(updated_mean(mean.load(), map, first.mean_steps + 1));
    }
    ++first.mean_steps;
  } else if (!maps.empty()) {
    for (const auto& [name, map] : maps) {
      record.arrays[arrays::kMeanPrefix + name] = store_.store(map.clone());
    }
    record.mean_steps = 1;
  }

  const std::pair key(record.site, record.row);
  Record& inserted = run.records.emplace(key, std::move(record)).first->second;
  if (inserted.mean_steps > 0) first_records_[series] = &inserted;
}

}  // namespace headscope
