// Where sparse attention's kernels expect the numbers of a query, a key or a value.
//
//            In fp32                                In pairs (kernels/cpu/pairs.h)
// k, voters  [tokens / tile rows][size][tile rows]  tiles of 16 tokens by 16 pairs of channels
// v          [size / tile rows][keys][tile rows]    tiles of 16 channels by 16 pairs of keys
// panels     [tokens / width][size][width]          the same, of pairs of channels
#pragma once

#include <array>
#include <span>

#include "headscope/attention.h"
#include "kernels/sparse/kernels.h"

namespace headscope::sparse {

using Row = std::array<float, kMaxHeadSize>;

[[nodiscard]] int64_t row_width(int64_t size);

/// Rows come as floats, padded with zeros to their `row_width`.
class Packing {
 public:
  explicit Packing(const AttentionInput& input);

  [[nodiscard]] const Kernels& kernels() const { return kernels_; }
  [[nodiscard]] Sizes sizes() const { return sizes_; }

  /// What queries must be multiplied by before they are put anywhere.
  [[nodiscard]] float query_factor() const { return in_pairs() ? 1 : sizes_.scale; }

  /// A computed row must be rounded before it is put anywhere.
  void round(std::span<float> row) const;

  void put_in_tiles(const float* row, int64_t token, float* tiles) const;
  void put_in_panels(const float* row, int64_t token, float* panels) const;
  void put_value(const float* row, int64_t slot, float* block) const;

 private:
  [[nodiscard]] bool in_pairs() const { return unit_ != cpu::PairUnit::kNone; }
  void pair_channels(const float* row, float* pairs) const;

  cpu::PairUnit unit_;
  const Kernels& kernels_;
  Sizes sizes_;
};

}  // namespace headscope::sparse
