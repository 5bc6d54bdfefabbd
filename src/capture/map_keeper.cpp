#include "capture/map_keeper.h"

#include <algorithm>
#include <utility>

#include "capture/segment_shares.h"
#include "core/convert.h"
#include "store/arrays.h"

namespace headscope {
namespace {

/// `share` is the part of all the steps that `more` stands for.
Tensor updated_mean(const Tensor& mean, const Tensor& more, float share) {
  Tensor result(DType::kFloat32, mean.shape());
  const std::span<const float> old_values = mean.values<const float>();
  std::transform(old_values.begin(), old_values.end(), more.values<const float>().begin(),
                 result.values<float>().begin(),
                 [share](float old, float value) { return old + (value - old) * share; });
  return result;
}

}  // namespace

MapKeeper::Series MapKeeper::series_of(const Request& request, int64_t batch) {
  auto [site, row] = request.rows.at(batch);
  site.step = 0;
  std::vector<std::string> probes;
  for (const auto& [name, keys] : request.options.probes) {
    if (!is_segment_probe(name)) probes.push_back(name);
  }
  return {site, row, request.call.queries, request.call.keys, std::move(probes)};
}

bool MapKeeper::has_mean(const Request& request, int64_t batch) const {
  return means_.contains(series_of(request, batch));
}

MapKeeper::Mean* MapKeeper::find_mean(const Series& series, const std::vector<int>& heads) {
  const auto by_heads = means_.find(series);
  if (by_heads == means_.end()) return nullptr;
  const auto mean = by_heads->second.find(heads);
  return mean == by_heads->second.end() ? nullptr : &mean->second;
}

std::map<std::string, Tensor> MapKeeper::maps_of(const Profile& profile, int64_t batch) const {
  std::map<std::string, Tensor> maps;
  if (mode_ != MapMode::kNone && profile.key_map.size() > 0) {
    maps[arrays::kKeyMap] = profile.key_map[batch];
    maps[arrays::kQueryMap] = profile.query_map[batch];
  }
  for (const auto& [name, probe] : profile.probes) {
    if (!is_segment_probe(name)) maps[arrays::kProbePrefix + name] = probe[batch];
  }
  return maps;
}

void MapKeeper::fold(const std::map<std::string, Tensor>& maps, int steps, Record& first) {
  if (maps.empty()) return;
  const float share = static_cast<float>(steps) / static_cast<float>(first.mean_steps + steps);
  decltype(first.arrays) new_means;  // Apart, so that a full disk leaves the record as it was.
  for (const auto& [name, map] : maps) {
    if (first.mean_steps == 0) {
      new_means[arrays::kMeanPrefix + name] = store_.store(map.clone());
    } else {
      StoredTensor& mean = *first.arrays.at(arrays::kMeanPrefix + name);
      mean.replace(updated_mean(mean.load(), map, share));
    }
  }
  first.arrays.merge(new_means);
  first.mean_steps += steps;
}

void MapKeeper::add_mean(const Request& request, const Profile& profile, int64_t batch, int steps) {
  Mean* const mean = find_mean(series_of(request, batch), request.call.numbers_of(profile.heads));
  if (mean == nullptr) return;  // Its records were lost.
  awaited_bytes_ -= std::exchange(mean->awaited_bytes, 0);
  fold(maps_of(profile, batch), steps, *mean->first);
}

void MapKeeper::insert(Record record, const Request& request, const Profile& profile, int64_t batch,
                       int64_t mean_bytes, Run& run) {
  const std::map<std::string, Tensor> maps = maps_of(profile, batch);
  const Series series = series_of(request, batch);
  const Mean* const earlier = find_mean(series, record.heads);
  if (mode_ == MapMode::kSteps) {
    for (const auto& [name, map] : maps) {
      record.arrays[name] = store_.store(convert(map, arrays::step_map_dtype(name, record.keys),
                                                 arrays::stored_factor(name, record.keys)));
    }
  } else {
    fold(maps, 1, earlier != nullptr ? *earlier->first : record);
  }

  const std::pair key(record.site, record.row);
  Record& added = run.records.emplace(key, std::move(record)).first->second;
  if (earlier != nullptr || mean_bytes == 0) return;
  const Mean mean = {&added, maps.empty() ? mean_bytes : 0};
  means_[series][added.heads] = mean;
  awaited_bytes_ += mean.awaited_bytes;
}

}  // namespace headscope
