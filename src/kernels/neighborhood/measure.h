#pragma once

#include <mutex>
#include <vector>

#include "kernels/neighborhood/kernels.h"
#include "kernels/row_statistics.h"

namespace headscope::neighborhood {

/// Gathers the row statistics of one head of one tile from its weights.
class TileMeasure {
 public:
  TileMeasure(const Window& window, const Box& queries);

  void add(const WeightSlab& slab);

  /// Tiles share keys, so the key mass is added under the lock.
  void write(const RowStatistics& statistics, int64_t batch, int64_t head, std::mutex& lock) const;

 private:
  struct Moments {
    double mass = 0;
    double sum = 0;
    double squares = 0;

    void add(double weight, double value);
    [[nodiscard]] double mean() const { return mass > 0 ? sum / mass : 0; }
    [[nodiscard]] double variance() const;
  };

  struct Query {
    double moment = 0;
    double sink = 0;
    double temporal = 0;
    double tube = 0;
    Moments frames;
    Moments own_frame;
  };

  [[nodiscard]] int64_t token_at(int64_t frame, int64_t row, int64_t column) const;

  /// Returns the mass.
  double add_window(const WeightSlab& slab, int64_t lane, Query& query);

  const Window& window_;
  Box box_;
  Box keys_;
  std::vector<Query> queries_;
  std::vector<float> key_mass_;
};

}  // namespace headscope::neighborhood
