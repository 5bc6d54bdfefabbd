#pragma once

#include <map>
#include <string>
#include <tuple>

#include "capture/bulk_store.h"
#include "capture/filter.h"

namespace headscope {

/// Stores a profile's maps, for each step or as a running mean over a stage's steps.
class MapKeeper {
 public:
  MapKeeper(MapMode mode, BulkStore& store) : mode_(mode), store_(store) {}

  /// Whether a record of this site, row and size would be folded into a mean that exists.
  [[nodiscard]] bool has_mean(const Site& site, int row, int64_t queries, int64_t keys) const;

  /// Puts `record` into the run, with the maps of one batch row of `profile`.
  void insert(Record record, const Profile& profile, int64_t batch, Run& run);

 private:
  /// A site without its step, a row, and the numbers of queries and keys: a prompt of another
  /// length starts a mean of its own.
  using Series = std::tuple<Site, int, int64_t, int64_t>;

  [[nodiscard]] static Series series_of(Site site, int row, int64_t queries, int64_t keys);
  [[nodiscard]] std::map<std::string, Tensor> maps_of(const Profile& profile, int64_t batch) const;

  MapMode mode_;
  BulkStore& store_;
  std::map<Series, Record*> first_records_;  ///< They hold the means.
};

}  // namespace headscope
