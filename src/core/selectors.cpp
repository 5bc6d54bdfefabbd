#include "headscope/selectors.h"

#include <algorithm>

#include "core/fail.h"
#include "core/numbers.h"
#include "core/text.h"

namespace headscope {
namespace {

/// A spreadsheet's column titles, or Excel's note of its separator.
bool is_header(std::string_view line) {
  const std::vector<std::string_view> cells = split(line, ",;:\t");
  const bool titles = cells.size() == 2 && (cells[0] == "block" || cells[0] == "blocks") &&
                      (cells[1] == "head" || cells[1] == "heads");
  return titles || line.starts_with("sep=");
}

std::string_view take_line(std::string_view& text) {
  const std::string_view line = text.substr(0, text.find_first_of("\r\n"));
  text.remove_prefix(std::min(line.size() + 1, text.size()));
  return line;
}

/// Of the quoted start of a cell, which may hold separators, line breaks and doubled quotes.
size_t quoted_length(std::string_view cell) {
  size_t length = 0;
  while (cell.substr(length).starts_with('"')) {
    const size_t closing = cell.find('"', length + 1);
    if (closing == std::string_view::npos) break;
    length = closing + 1;
  }
  return length;
}

/// A table with more columns than `block` and `head`, such as a ranking.
struct WideTable {
  char separator = ',';
  int64_t block = 0;
  int64_t head = 0;

  /// Takes a row off the text, with the empty cells, which keep the others in their columns.
  [[nodiscard]] std::vector<std::string> take_row(std::string_view& text) const {
    if (separator == ' ') {
      const std::string line = normalize_typed(take_line(text));
      const std::vector<std::string_view> words = split(line, " ");
      return {words.begin(), words.end()};
    }
    const std::string ends = {separator, '\r', '\n'};
    std::vector<std::string> cells;
    for (bool has_more = true; has_more;) {
      const size_t end = std::min(text.find_first_of(ends, quoted_length(text)), text.size());
      cells.emplace_back(trim(normalize_typed(text.substr(0, end))));
      has_more = text.substr(end).starts_with(separator);
      text.remove_prefix(std::min(end + 1, text.size()));
    }
    return cells;
  }

  [[nodiscard]] static std::optional<WideTable> from_titles(std::string_view line) {
    for (const char separator : {',', ';', '\t', ' '}) {
      std::string_view rest = line;
      const std::vector<std::string> titles = WideTable{separator}.take_row(rest);
      const auto block = index_of(titles, "block");
      const auto head = index_of(titles, "head");
      const bool is_plain_pair = titles.size() == 2 && is_header(normalize_typed(line));
      if (block && head && !is_plain_pair) return WideTable{separator, *block, *head};
    }
    return std::nullopt;
  }

  /// `line` is the row's first, for messages.
  [[nodiscard]] Targets::Entry take_entry(std::string_view& text, std::string_view line) const {
    const std::vector<std::string> row = take_row(text);
    if (std::max(block, head) >= std::ssize(row)) {
      fail("the row '{}' has no cell under the titles block and head", excerpt(line));
    }
    return {std::string(line), IndexList(row[block], "block"), IndexList(row[head], "head")};
  }
};

/// Two cells of a spreadsheet, where ';' separates cells and not entries.
bool is_semicolon_pair(std::string_view line) {
  return line.find_first_of(",:|\t") == std::string_view::npos && split(line, ";").size() == 2;
}

Targets::Entry parse_entry(std::string_view text, std::string_view cell_separators) {
  if (text == "all") return {std::string(text), {}, {}};
  const bool has_lists = text.find(':') != std::string_view::npos;
  const std::vector<std::string_view> sides = split(text, has_lists ? ":" : cell_separators);
  const bool has_gap = !has_lists && text.find(",,") < text.find_last_not_of(',');
  if (sides.size() != 2 || has_gap) {
    fail("cannot read the target '{}'; write block,head or blocks:heads, such as 24,8 or 24:8,12",
         excerpt(text));
  }
  return {std::string(text), IndexList(sides[0], "block"), IndexList(sides[1], "head")};
}

}  // namespace

IndexList::IndexList(std::string_view text, std::string noun) : noun_(std::move(noun)) {
  const std::string plain = normalize_typed(text);
  ranges_.clear();
  for (const std::string_view item : split(plain, ",\r\n")) {
    ranges_.push_back(parse_range(item, text));
  }
  if (ranges_.empty()) fail("the {} list is empty; write all, 8, 0,8,16, 8-16 or 3-", noun_);
}

IndexList::IndexList(int index, std::string noun)
    : ranges_{{index, index}}, noun_(std::move(noun)) {
  if (index < 0) fail("there is no {} {}; they count from 0", noun_, index);
}

std::string IndexList::text() const {
  std::vector<std::string> items;
  for (const Range& range : ranges_) {
    std::string item = std::to_string(range.first);
    if (range.last != range.first) item += "-" + (range.last ? std::to_string(*range.last) : "");
    items.push_back(item);
  }
  return fmt::format("{}", fmt::join(items, ","));
}

IndexList::Range IndexList::parse_range(std::string_view item, std::string_view whole) const {
  if (item == "all") return {};
  if (item.ends_with(".0")) item.remove_suffix(2);  // As pandas writes a column of floats.
  const size_t dash = item.find('-');
  const std::string_view end_text =
      dash == std::string_view::npos ? item : trim(item.substr(dash + 1));
  const std::optional<int> first = parse_index(trim(item.substr(0, dash)));
  const std::optional<int> last = parse_index(end_text);
  if (!first || (!last && !end_text.empty())) {
    fail("cannot read '{}' in the {} list '{}'; write all, 8, 0,8,16, 8-16 or 3-", excerpt(item),
         noun_, excerpt(whole));
  }
  if (last && *last < *first) {
    fail("the {} range {}-{} runs backwards; write {}-{}", noun_, *first, *last, *last, *first);
  }
  return {*first, last};
}

bool IndexList::contains(int64_t index) const {
  return std::any_of(ranges_.begin(), ranges_.end(), [index](const Range& range) {
    return index >= range.first && (!range.last || index <= *range.last);
  });
}

bool IndexList::names(int64_t index) const {
  return std::any_of(ranges_.begin(), ranges_.end(), [index](const Range& range) {
    return index >= range.first && range.last && index <= *range.last;
  });
}

std::vector<IndexList> IndexList::items() const {
  std::vector<IndexList> items;
  for (const Range& range : ranges_) {
    IndexList& item = items.emplace_back();
    item.ranges_ = {range};
    item.noun_ = noun_;
  }
  return items;
}

std::vector<int> IndexList::below(int64_t count) const {
  std::vector<int> indices;
  for (const Range& range : ranges_) {
    const int64_t end = range.last ? std::min(int64_t{*range.last} + 1, count) : count;
    for (int index = range.first; index < end; ++index) {
      indices.push_back(index);
    }
  }
  sort_unique(indices);
  return indices;
}

std::vector<int> IndexList::resolve(int64_t count) const {
  for (const Range& range : ranges_) {
    const int highest = range.last.value_or(range.first);
    validate_indices({&highest, 1}, count, noun_);
  }
  return below(count);
}

Targets::Targets(std::string_view text) {
  remove_prefix(text, "\uFEFF");
  std::optional<WideTable> table;
  while (!text.empty()) {
    const std::string_view from_line = text;
    const std::string_view typed = take_line(text);
    const std::string line(trim(normalize_typed(typed)));
    if (split(line, ",;").empty()) continue;
    if (const auto titled = WideTable::from_titles(typed); titled || is_header(line)) {
      table = titled;
      continue;
    }
    if (table) {
      text = from_line;
      entries_.push_back(table->take_entry(text, line));
      continue;
    }
    if (is_semicolon_pair(line)) {
      entries_.push_back(parse_entry(line, ";"));
      continue;
    }
    for (const std::string_view entry : split(line, "|;")) {
      const bool empty_cells = split(entry, ",").empty();
      if (!empty_cells) entries_.push_back(parse_entry(entry, ",\t"));
    }
  }
}

bool Targets::contains(int block, int head) const {
  return std::any_of(entries_.begin(), entries_.end(), [&](const Entry& entry) {
    return entry.blocks.contains(block) && entry.heads.contains(head);
  });
}

std::vector<BlockHead> Targets::resolve(int num_blocks, int num_heads) const {
  if (num_blocks < 1 || num_heads < 1) {
    fail("a model has at least one block and one head, not {} and {}", num_blocks, num_heads);
  }
  std::vector<BlockHead> pairs;
  for (const Entry& entry : entries_) {
    const std::vector<int> blocks = entry.blocks.resolve(num_blocks);
    const std::vector<int> heads = entry.heads.resolve(num_heads);
    for (const int block : blocks) {
      for (const int head : heads) {
        pairs.emplace_back(block, head);
      }
    }
  }
  sort_unique(pairs);
  return pairs;
}

void validate_indices(std::span<const int> indices, int64_t count, std::string_view noun) {
  for (const int index : indices) {
    if (index < 0 || index >= count) {
      fail("{} {} is out of range; choose from 0-{}", noun, index, count - 1);
    }
  }
}

std::string format_indices(std::vector<int> indices) {
  sort_unique(indices);
  std::vector<std::string> ranges;
  for (size_t first = 0; first < indices.size();) {
    size_t last = first;
    while (last + 1 < indices.size() && indices[last + 1] == indices[last] + 1) {
      ++last;
    }
    ranges.push_back(last == first ? std::to_string(indices[first])
                                   : fmt::format("{}-{}", indices[first], indices[last]));
    first = last + 1;
  }
  return fmt::format("{}", fmt::join(ranges, ","));
}

}  // namespace headscope
