#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "headscope/selectors.h"

namespace headscope {

/// The columns `block` and `head` of a pasted table: CSV, Markdown, or text that is lined up.
class TargetTable {
 public:
  /// Empty unless the line has both titles.
  [[nodiscard]] static std::optional<TargetTable> from_header(std::string_view line);

  /// A sentence with the words block and head reads as such a header too.
  [[nodiscard]] bool is_split_by_spaces() const { return separator_ == " "; }

  /// Takes a row off the text. A quoted cell may run over several lines.
  [[nodiscard]] Targets::Entry take_row(std::string_view& text) const;

 private:
  struct Cell {
    std::string text;
    size_t begin = 0;  ///< In its line, if that is split by spaces.
    size_t end = 0;
  };

  [[nodiscard]] static std::vector<Cell> take_cells(std::string_view& text,
                                                    std::string_view separator);
  [[nodiscard]] std::pair<size_t, size_t> columns_in(const std::vector<Cell>& row,
                                                     std::string_view line) const;

  std::string_view separator_;
  std::vector<Cell> titles_;
  size_t block_ = 0;
  size_t head_ = 0;
};

/// An entry that is named by its heads alone, whatever else was pasted with them.
[[nodiscard]] Targets::Entry pasted_entry(std::string_view blocks, std::string_view heads);

}  // namespace headscope
