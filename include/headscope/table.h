#pragma once

#include <cstdint>
#include <functional>
#include <iosfwd>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "headscope/block_lists.h"

namespace headscope {

/// A value that is missing is std::monostate, or NaN in a column of numbers.
using Cell = std::variant<std::monostate, int64_t, double, std::string>;

/// Cells are made on request, since a long run has hundreds of thousands of rows.
struct Table {
  std::vector<std::string> columns;
  int64_t rows = 0;
  std::function<std::vector<Cell>(int64_t row)> row;

  /// From cells that exist already.
  [[nodiscard]] static Table of(std::vector<std::string> columns,
                                std::vector<std::vector<Cell>> rows);
};

/// Appends the column `block_name`, if the model has several lists and the table a column `block`.
[[nodiscard]] Table with_block_names(Table table, const BlockLists& lists);

enum class TableFormat {
  kText,  ///< Aligned and rounded for reading; columns with no value are left out.
  kCsv,
  kJson,
  kTargets  ///< A `block,head` line for each head, once, for any field that takes targets.
};

/// Reads "table", "csv", "json" or "targets".
[[nodiscard]] TableFormat parse_table_format(std::string_view name);

void write_table(const Table& table, TableFormat format, std::ostream& out);

}  // namespace headscope
