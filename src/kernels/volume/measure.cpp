#include "kernels/volume/measure.h"

#include <cmath>
#include <numbers>

namespace headscope::volume {
namespace {

int64_t place_in(const Box& box, int64_t frame, int64_t row, int64_t column) {
  const int64_t line = (frame - box.frames.begin) * box.rows.size() + row - box.rows.begin;
  return line * box.columns.size() + column - box.columns.begin;
}

const float* weights_at(const WeightSlab& slab, int64_t key_row, int64_t offset) {
  const int64_t line = key_row - slab.key_rows.begin;
  return slab.weights +
         (line * slab.offsets.size() + offset - slab.offsets.begin) * slab.offset_stride;
}

}  // namespace

void TileMeasure::Moments::add(double weight, double value) {
  mass += weight;
  sum += weight * value;
  squares += weight * value * value;
}

double TileMeasure::Moments::variance() const {
  return mass > 0 ? std::max(squares / mass - mean() * mean(), 0.0) : 0;
}

TileMeasure::TileMeasure(const Window& window, const Box& queries)
    : window_(window),
      box_(queries),
      keys_(window.seen_by(queries)),
      queries_(queries.tokens()),
      key_mass_(keys_.tokens() + 2 * kMaxLanes) {}  // Weights of 0 may fall just outside.

int64_t TileMeasure::token_at(int64_t frame, int64_t row, int64_t column) const {
  return (frame * window_.rows.length + row) * window_.columns.length + column;
}

void TileMeasure::add(const WeightSlab& slab) {
  const int64_t count = slab.columns.size();
  Query* const queries = &queries_[place_in(box_, slab.frame, slab.row, slab.columns.begin)];
  const bool is_own_frame = slab.key_frame == slab.frame;
  std::array<float, kMaxLanes> masses{};
  for (int64_t key_row = slab.key_rows.begin; key_row < slab.key_rows.end; ++key_row) {
    for (int64_t offset = slab.offsets.begin; offset < slab.offsets.end; ++offset) {
      const float* weights = weights_at(slab, key_row, offset);
      const int64_t first = place_in(keys_, slab.key_frame, key_row, slab.columns.begin + offset);
      float* const key_mass = &key_mass_[kMaxLanes + first];
      for (int64_t lane = 0; lane < count; ++lane) {
        key_mass[lane] += weights[lane];
        masses[lane] += weights[lane];
      }
      const int64_t down = key_row - slab.row;
      if (is_own_frame) {
        const double distance = std::sqrt(down * down + offset * offset);
        for (int64_t lane = 0; lane < count; ++lane) {
          queries[lane].own_frame.add(weights[lane], distance);
        }
      } else if (std::abs(down) <= 1 && std::abs(offset) <= 1) {
        for (int64_t lane = 0; lane < count; ++lane) {
          queries[lane].tube += weights[lane];
        }
      }
    }
  }
  for (int64_t lane = 0; lane < count; ++lane) {
    queries[lane].moment += slab.moments[lane];
    queries[lane].temporal += is_own_frame ? 0 : masses[lane];
    queries[lane].frames.add(masses[lane],
                             static_cast<double>(std::abs(slab.key_frame - slab.frame)));
  }
  add_sink(slab, queries);
}

void TileMeasure::add_sink(const WeightSlab& slab, Query* queries) const {
  const Extents last = {window_.frames.length - 1, window_.rows.length - 1,
                        window_.columns.length - 1};
  for (const Extents& sink : {Extents{}, last}) {
    if (slab.key_frame == sink[0] && slab.key_rows.contains(sink[1])) {
      for (int64_t lane = 0; lane < slab.columns.size(); ++lane) {
        const int64_t offset = sink[2] - (slab.columns.begin + lane);
        if (slab.offsets.contains(offset))
          queries[lane].sink += weights_at(slab, sink[1], offset)[lane];
      }
    }
    if (last == Extents{}) break;
  }
}

void TileMeasure::write(const RowStatistics& statistics, int64_t batch, int64_t head,
                        std::mutex& lock) const {
  const std::span<float> values = statistics.values.values<float>({batch, head});
  const int64_t tokens = statistics.values.shape().back();
  bool is_finite = true;
  box_.for_each_line([&](int64_t frame, int64_t row, int64_t place) {
    for (int64_t i = 0; i < box_.columns.size(); ++i) {
      const Query& query = queries_[place + i];
      const std::array<double, kRowColumnCount> columns = {-query.moment * std::numbers::ln2,
                                                           query.sink,
                                                           query.own_frame.mass,
                                                           query.temporal,
                                                           0,
                                                           query.tube,
                                                           query.frames.mean(),
                                                           query.frames.variance(),
                                                           query.own_frame.mean(),
                                                           query.own_frame.variance()};
      const int64_t token = token_at(frame, row, box_.columns.begin + i);
      for (int column = 0; column < kRowColumnCount; ++column) {
        values[column * tokens + token] = static_cast<float>(columns[column]);
      }
      is_finite = is_finite && std::isfinite(query.moment);
    }
  });

  const std::scoped_lock held(lock);
  if (!is_finite) statistics.non_finite.values<bool>({batch})[head] = true;
  const std::span<double> key_mass = statistics.key_mass.values<double>({batch, head});
  keys_.for_each_line([&](int64_t frame, int64_t row, int64_t place) {
    for (int64_t i = 0; i < keys_.columns.size(); ++i) {
      key_mass[token_at(frame, row, keys_.columns.begin + i)] += key_mass_[kMaxLanes + place + i];
    }
  });
}

}  // namespace headscope::volume
