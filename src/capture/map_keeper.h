#pragma once

#include <map>
#include <string>
#include <tuple>
#include <vector>

#include "capture/bulk_store.h"
#include "capture/filter.h"

namespace headscope {

/// Stores a profile's maps, for each step or as a running mean over a stage's steps.
class MapKeeper {
 public:
  MapKeeper(MapMode mode, BulkStore& store) : mode_(mode), store_(store) {}

  /// Whether that batch row's maps would be folded into a mean that exists, or that is awaited.
  [[nodiscard]] bool has_mean(const Request& request, int64_t batch) const;

  /// Puts `record` into the run, with the maps of one batch row of `profile`. If that has none,
  /// `mean_bytes` of them are awaited through `add_mean`.
  void insert(Record record, const Request& request, const Profile& profile, int64_t batch,
              int64_t mean_bytes, Run& run);

  /// Folds in maps that are the mean of some `steps` of the series that the request belongs to.
  void add_mean(const Request& request, const Profile& profile, int64_t batch, int steps);

  [[nodiscard]] int64_t awaited_bytes() const { return awaited_bytes_; }

 private:
  /// A site without its step, a row, the numbers of queries and keys, and the probes' names: a
  /// prompt of another length, or a route that opens later, starts a mean of its own.
  using Series = std::tuple<Site, int, int64_t, int64_t, std::vector<std::string>>;

  struct Mean {
    Record* first = nullptr;  ///< It holds the mean.
    int64_t awaited_bytes = 0;
  };

  [[nodiscard]] static Series series_of(const Request& request, int64_t batch);
  [[nodiscard]] Mean* find_mean(const Series& series, const std::vector<int>& heads);
  [[nodiscard]] std::map<std::string, Tensor> maps_of(const Profile& profile, int64_t batch) const;
  void fold(const std::map<std::string, Tensor>& maps, int steps, Record& first);

  MapMode mode_;
  BulkStore& store_;
  std::map<Series, std::map<std::vector<int>, Mean>> means_;  ///< And by the heads.
  int64_t awaited_bytes_ = 0;
};

}  // namespace headscope
