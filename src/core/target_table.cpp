#include "core/target_table.h"

#include <algorithm>

#include "core/fail.h"
#include "core/text.h"

namespace headscope {
namespace {

/// Of the quoted start of a cell, which may hold separators, line breaks and doubled quotes.
size_t quoted_length(std::string_view cell) {
  size_t length = std::min(cell.find_first_not_of(' '), cell.size());
  while (cell.substr(length).starts_with('"')) {
    const size_t closing = cell.find('"', length + 1);
    if (closing == std::string_view::npos) break;
    length = closing + 1;
  }
  return length;
}

size_t cell_length(std::string_view text, std::string_view separator) {
  size_t end = separator == "|" ? 0 : quoted_length(text);
  while (end < text.size() && text[end] != '\n' && !text.substr(end).starts_with(separator)) {
    end += text.substr(end).starts_with("\\|") ? 2 : 1;  // Markdown's bar inside a cell.
  }
  return end;
}

std::string cell_text(std::string_view typed) {
  std::string text = normalize_typed(typed);
  std::erase(text, '*');  // Markdown's bold.
  return std::string(trim(text));
}

}  // namespace

/// With the empty cells, which keep the others in their columns.
std::vector<TargetTable::Cell> TargetTable::take_cells(std::string_view& text,
                                                       std::string_view separator) {
  std::vector<Cell> cells;
  if (separator == " ") {
    const std::string line = plain_punctuation(take_line(text));
    for (const std::string_view word : split(line, " ")) {
      const auto begin = static_cast<size_t>(word.data() - line.data());
      cells.push_back({cell_text(word), begin, begin + word.size()});
    }
    return cells;
  }
  if (separator == "|") {  // Markdown may leave out the outer bars.
    text.remove_prefix(std::min(text.find_first_not_of(" \t"), text.size()));
    remove_prefix(text, "|");
  }
  do {
    const size_t length = cell_length(text, separator);
    cells.push_back({cell_text(text.substr(0, length))});
    text.remove_prefix(length);
  } while (remove_prefix(text, separator));
  take_line(text);
  return cells;
}

std::optional<TargetTable> TargetTable::from_header(std::string_view line) {
  remove_prefix(line, "# ");  // As numpy's savetxt writes it.
  const std::string plain = normalize_typed(line);
  if (plain.find("block") == std::string::npos) return std::nullopt;
  for (const std::string_view separator : {",", ";", "\t", "|", "，", "、", "；", "｜", " "}) {
    TargetTable table;
    std::string_view rest = line;
    table.separator_ = separator;
    table.titles_ = take_cells(rest, separator);
    const auto count = [&](const std::string& name) {
      return std::ranges::count(table.titles_, name, &Cell::text);
    };
    const bool is_plural = separator != " " && count("block") + count("head") == 0;
    const std::string block = is_plural ? "blocks" : "block";
    const std::string head = is_plural ? "heads" : "head";
    if (count(block) == 0 || count(head) == 0) continue;
    if (count(block) + count(head) > 2) {
      if (separator == " ") continue;
      fail("the header '{}' has block or head twice; paste one table at a time", excerpt(line));
    }
    table.block_ = std::ranges::find(table.titles_, block, &Cell::text) - table.titles_.begin();
    table.head_ = std::ranges::find(table.titles_, head, &Cell::text) - table.titles_.begin();
    return table;
  }
  return std::nullopt;
}

/// Between spaces, an empty cell or title leaves no trace, and a cell may be several words.
std::pair<size_t, size_t> TargetTable::columns_in(const std::vector<Cell>& row,
                                                  std::string_view line) const {
  if (!is_split_by_spaces() || row.size() == titles_.size()) return {block_, head_};
  for (const auto edge : {&Cell::end, &Cell::begin}) {
    const auto block = std::ranges::find(row, titles_[block_].*edge, edge);
    const auto head = std::ranges::find(row, titles_[head_].*edge, edge);
    if (block != row.end() && head != row.end()) return {block - row.begin(), head - row.begin()};
  }
  const size_t last = std::max(block_, head_);
  const auto is_number = [&](size_t column) { return parse_index(row[column].text).has_value(); };
  const bool could_shift = row.size() < titles_.size()
                               ? last > 1 && last < row.size()
                               : is_number(block_ + 1) && is_number(head_ + 1);
  if (could_shift) {
    fail(
        "the row '{}' has {} cells for {} titles and does not line up with them, so its block and "
        "head are in doubt; paste the table as CSV",
        excerpt(line), row.size(), titles_.size());
  }
  return {block_, head_};
}

Targets::Entry TargetTable::take_row(std::string_view& text) const {
  std::string_view first_line = text;
  const std::string_view line = take_line(first_line);
  std::vector<Cell> row = take_cells(text, separator_);
  if (row.size() < titles_.size()) {  // It may have been typed with another keyboard's separator.
    const std::string plain = plain_punctuation(line);
    std::string_view rest = plain;
    std::vector<Cell> retyped = take_cells(rest, plain_punctuation(separator_));
    if (retyped.size() > row.size()) row = std::move(retyped);
  }
  const auto [block, head] = columns_in(row, line);
  if (std::max(block, head) >= row.size()) {
    fail("the row '{}' has no cell under the titles block and head", excerpt(line));
  }
  try {
    return pasted_entry(row[block].text, row[head].text);
  } catch (const UsageError& error) {
    fail("in the row '{}', {}", excerpt(line), error.what());
  }
}

Targets::Entry pasted_entry(std::string_view blocks, std::string_view heads) {
  return {fmt::format("{}:{}", blocks, heads), IndexList(blocks, "block"),
          IndexList(heads, "head")};
}

}  // namespace headscope
