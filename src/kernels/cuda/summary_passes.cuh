// The last passes, which reduce the queries' statistics on the GPU, so that little has to be copied
// back. row_statistics.cpp does the same for the cpu engine.
//
// `SummaryPass` gives a block one column of one head. Its threads stride over the queries and join
// their sums into a weighted mean. For a sample they also sum the squared steps between
// neighbouring queries, from which the host estimates the standard error. `MapPass` gives a thread
// one token, and writes its entries of the key map, the query map and the probes' maps.
#pragma once

#include "kernels/cuda/block.cuh"
#include "kernels/row_columns.h"

namespace headscope::cuda {

/// One head's statistics.
class HeadRows {
 public:
  HEADSCOPE_DEVICE HeadRows(const KernelCall& call, const HeadIndex& at)
      : rows_(call.statistics.all_rows),
        values_(call.statistics.values + at.flat * call.statistics.columns * rows_) {}

  [[nodiscard]] HEADSCOPE_DEVICE float value(int column, int row) const {
    return values_[column * rows_ + row];
  }

  [[nodiscard]] HEADSCOPE_DEVICE bool is_live(int row) const {
    return fabsf(value(kRowEntropy, row)) < kInfinite;
  }

 private:
  int64_t rows_;
  const float* values_;
};

HEADSCOPE_DEVICE float* column_summary(const KernelCall& call, const HeadIndex& at, int column) {
  return call.summary.out + (at.flat * call.summary.columns + column) * kSummaryFieldCount;
}

/// A block for each column of each head.
class SummaryPass {
 public:
  static constexpr int kSharedBytes = kReductionBytes;

  HEADSCOPE_DEVICE static void run(const KernelCall& call) {
    const HeadIndex at(call);
    const int column = static_cast<int>(block_index().x);
    SummaryPass pass(call, at, column);
    const bool is_variance = column == kRowFrameVariance || column == kRowDistanceVariance;
    if (is_variance) pass.spread_about(SummaryPass(call, at, column - 1).sums().mean);

    const Sums sums = pass.sums();
    const float squares = call.summary.sampled_queries != nullptr ? pass.squared_steps(sums) : 0;
    const float spoil = column == kRowEntropy ? nan_if_spoiled(call, at) : 0;
    if (thread_index() != 0) return;
    float* const out = column_summary(call, at, column);
    out[kSummaryMean] = sums.mean;
    out[kSummarySquares] = squares;
    out[kSummaryCount] = sums.count + spoil;
  }

 private:
  struct Sums {
    float mean;
    float total;
    float count;
  };

  HEADSCOPE_DEVICE SummaryPass(const KernelCall& call, const HeadIndex& at, int column)
      : rows_(call, at),
        column_(column),
        begin_(column < kRowSpatial ? 0 : call.summary.first_grid_row),
        end_(column < kRowSpatial ? call.statistics.all_rows : call.summary.end_grid_row) {}

  /// A variance is pooled about the mean of all rows.
  HEADSCOPE_DEVICE void spread_about(float mean) {
    is_variance_ = true;
    centre_ = mean;
  }

  [[nodiscard]] HEADSCOPE_DEVICE float weight(int row) const {
    if (column_ < kRowFrameMean) return 1;
    const float spatial = rows_.value(kRowSpatial, row);
    return column_ < kRowDistanceMean ? spatial + rows_.value(kRowTemporal, row) : spatial;
  }

  [[nodiscard]] HEADSCOPE_DEVICE float value(int row) const {
    const float offset = is_variance_ ? rows_.value(column_ - 1, row) - centre_ : 0;
    return rows_.value(column_, row) + offset * offset;
  }

  [[nodiscard]] HEADSCOPE_DEVICE Sums sums() const {
    float sum = 0;
    float total = 0;
    float count = 0;
#pragma unroll 4
    for (int row = begin_ + thread_index(); row < end_; row += kBlockThreads) {
      const bool is_live = rows_.is_live(row);
      const float own = weight(row);
      const float weighted = own * value(row);
      sum += is_live ? weighted : 0;
      total += is_live ? own : 0;
      count += is_live ? 1 : 0;
    }
    sum = block_sum(sum);
    total = block_sum(total);
    return {total > 0 ? sum / total : kNotANumber, total, block_sum(count)};
  }

  [[nodiscard]] HEADSCOPE_DEVICE float squared_steps(const Sums& sums) const {
    const auto influence = [&](int row) {
      return weight(row) / sums.total * (value(row) - sums.mean);
    };
    float squares = 0;
    for (int row = begin_ + thread_index(); row < end_; row += kBlockThreads) {
      if (!rows_.is_live(row)) continue;
      int before = row - 1;
      while (before >= begin_ && !rows_.is_live(before)) {
        --before;
      }
      const float step = before >= begin_ ? influence(row) - influence(before) : 0;
      squares += step * step;
    }
    return block_sum(squares);
  }

  HEADSCOPE_DEVICE static float nan_if_spoiled(const KernelCall& call, const HeadIndex& at) {
    const float* const masses = call.statistics.key_mass + at.flat * call.keys;
    float total = 0;
#pragma unroll 4
    for (int key = thread_index(); key < call.keys; key += kBlockThreads) {
      total += masses[key];
    }
    return block_sum(total) < kInfinite ? 0 : kNotANumber;
  }

  HeadRows rows_;
  int column_;
  int begin_;
  int end_;
  bool is_variance_ = false;
  float centre_ = 0;
};

/// A thread for each key and query.
struct MapPass {
  static constexpr int kSharedBytes = 0;

  HEADSCOPE_DEVICE static void run(const KernelCall& call) {
    const HeadIndex at(call);
    const Summary& summary = call.summary;
    const int token = static_cast<int>(block_index().x) * kBlockThreads + thread_index();
    const int64_t all_heads = int64_t{call.batch} * call.heads.count;
    const float live_rows = column_summary(call, at, kRowEntropy)[kSummaryCount];
    if (token < call.keys) {
      const int64_t place = at.flat * call.keys + token;
      summary.maps[place] =
          live_rows > 0 ? call.statistics.key_mass[place] / live_rows : kNotANumber;
    }
    if (token >= summary.queries) return;

    const HeadRows rows(call, at);
    const int row = row_of(call, token);
    const bool has_value = live_rows > 0 && row >= 0 && rows.is_live(row);
    float* const out = summary.maps + all_heads * call.keys + at.flat * summary.queries + token;
    *out = has_value ? fmaxf(0, 1 - rows.value(kRowEntropy, row) * summary.per_nat) : kNotANumber;
    for (int column = summary.columns; column < call.statistics.columns; ++column) {
      const int map = 1 + column - summary.columns;
      out[map * all_heads * summary.queries] = has_value ? rows.value(column, row) : kNotANumber;
    }
  }

 private:
  /// -1 for a query that is not in the sample.
  HEADSCOPE_DEVICE static int row_of(const KernelCall& call, int query) {
    const int32_t* const sampled = call.summary.sampled_queries;
    if (sampled == nullptr) return query;
    int low = 0;
    for (int high = call.statistics.all_rows - 1; low < high;) {
      const int middle = (low + high) / 2;
      if (sampled[middle] < query) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    return sampled[low] == query ? low : -1;
  }
};

}  // namespace headscope::cuda
