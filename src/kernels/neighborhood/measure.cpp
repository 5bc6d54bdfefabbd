// The profile of neighborhood attention. The kernel hands over its final weights a slab at a time:
// a few queries on one frame of keys. Each weight is added to its query's sums and to its key's
// mass, in plain loops. When the tile ends, the sums become the columns of row_columns.h.
#include "kernels/neighborhood/measure.h"

#include <cmath>
#include <numbers>

namespace headscope::neighborhood {
namespace {

int64_t place_in(const Box& box, int64_t frame, int64_t row, int64_t column) {
  const int64_t line = (frame - box.frames.begin) * box.rows.size() + row - box.rows.begin;
  return line * box.columns.size() + column - box.columns.begin;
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
      key_mass_(keys_.tokens()) {}

int64_t TileMeasure::token_at(int64_t frame, int64_t row, int64_t column) const {
  return (frame * window_.rows.length + row) * window_.columns.length + column;
}

void TileMeasure::add(const WeightSlab& slab) {
  const int64_t first = place_in(box_, slab.frame, slab.row, slab.columns.begin);
  for (int64_t lane = 0; lane < slab.columns.size(); ++lane) {
    Query& query = queries_[first + lane];
    const double mass = add_window(slab, lane, query);
    query.moment += slab.moments[lane];
    query.temporal += slab.key_frame == slab.frame ? 0 : mass;
    query.frames.add(mass, static_cast<double>(std::abs(slab.key_frame - slab.frame)));
  }
}

double TileMeasure::add_window(const WeightSlab& slab, int64_t lane, Query& query) {
  const int64_t column = slab.columns.begin + lane;
  const Range seen = window_.columns.seen_by(column);
  const int64_t last_token =
      window_.frames.length * window_.rows.length * window_.columns.length - 1;
  const float* weights = slab.weights + lane;
  double mass = 0;
  for (int64_t row = slab.key_rows.begin; row < slab.key_rows.end; ++row) {
    float* const key_mass = &key_mass_[place_in(keys_, slab.key_frame, row, seen.begin)];
    const auto weight = [&](int64_t offset) { return weights[offset * slab.offset_stride]; };
    float sum = 0;
    for (int64_t offset = 0; offset < seen.size(); ++offset) {
      key_mass[offset] += weight(offset);
      sum += weight(offset);
    }
    mass += sum;

    const int64_t token = token_at(slab.key_frame, row, seen.begin);
    if (token == 0) query.sink += weight(0);
    if (token + seen.size() - 1 == last_token && last_token > 0)
      query.sink += weight(seen.size() - 1);
    const int64_t down = row - slab.row;
    const bool is_own_frame = slab.key_frame == slab.frame;
    for (int64_t offset = 0; offset < seen.size() && (is_own_frame || std::abs(down) <= 1);
         ++offset) {
      const int64_t across = seen.begin + offset - column;
      if (is_own_frame) {
        query.own_frame.add(weight(offset), std::sqrt(down * down + across * across));
      } else if (std::abs(across) <= 1) {
        query.tube += weight(offset);
      }
    }
    weights += seen.size() * slab.offset_stride;
  }
  return mass;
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
      key_mass[token_at(frame, row, keys_.columns.begin + i)] += key_mass_[place + i];
    }
  });
}

}  // namespace headscope::neighborhood
