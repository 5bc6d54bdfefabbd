#pragma once

#include <vector>

#include "analysis/head_set.h"

namespace headscope {

/// Where a token's query looks within one frame. Rows and columns count tokens from their centres.
struct Match {
  GridPosition peak;
  double row = 0;  ///< The weighted mean around the peak.
  double column = 0;
  double confidence = 0;  ///< The peak's weight. NaN if q or k is not finite.
};

/// Matches tokens between frames by the mean attention of some heads, each with one record.
class Matcher {
 public:
  Matcher(const std::vector<const Head*>& heads, const TokenLayout& grid);

  [[nodiscard]] Match match(const GridPosition& from, int64_t frame) const;

  /// Whether a match's own match in the first frame is that token or a neighbour.
  [[nodiscard]] bool leads_back(const Match& match, const GridPosition& from) const;

 private:
  struct Kept {
    Tensor q;  ///< [tokens, dim], times the scale.
    Tensor k;  ///< [frames, dim, tokens of a frame], so that the sums run along its rows.
  };

  [[nodiscard]] std::vector<float> weights(const GridPosition& from, int64_t frame) const;

  TokenLayout grid_;
  std::vector<Kept> heads_;
};

[[nodiscard]] inline bool are_neighbours(const GridPosition& a, const GridPosition& b) {
  return std::abs(a.row - b.row) <= 1 && std::abs(a.column - b.column) <= 1;
}

}  // namespace headscope
