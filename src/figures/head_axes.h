#pragma once

#include <vector>

#include "figures/figure_frame.h"
#include "headscope/selectors.h"

namespace headscope {

/// The blocks and heads that occur among some heads, ascending.
struct HeadTable {
  std::vector<int> blocks;
  std::vector<int> heads;

  explicit HeadTable(const std::vector<BlockHead>& pairs);

  /// Counts heads within blocks.
  [[nodiscard]] int64_t place(const BlockHead& pair) const;
  [[nodiscard]] int64_t size() const { return std::ssize(blocks) * std::ssize(heads); }
};

/// Cells with blocks across and heads down, and a wider gap after every eighth.
struct HeadAxes {
  const HeadTable& table;
  int cell_width = 0;
  int cell_height = 0;
  int padding = 0;
  int eighth_gap = 0;  ///< Added to the padding.

  /// Without a `cell_size`, of one that suits the number of heads.
  [[nodiscard]] static HeadAxes of_squares(const HeadTable& table, std::optional<int> cell_size);

  [[nodiscard]] Rectangle cell(int64_t place) const;

  /// An empty drawing that holds all cells.
  [[nodiscard]] Drawing blank() const;

  /// Adds the numbers and the axes' titles to the drawn cells.
  [[nodiscard]] Body label(Drawing cells, double zoom) const;
};

}  // namespace headscope
