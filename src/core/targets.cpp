// Reads targets as they are typed, or pasted from a table or from Python.
#include <algorithm>

#include "core/fail.h"
#include "core/literals.h"
#include "core/numbers.h"
#include "core/target_table.h"
#include "core/text.h"
#include "headscope/selectors.h"

namespace headscope {
namespace {

using Entries = std::vector<Targets::Entry>;

Entries read_python(std::string_view text);

Targets::Entry parse_entry(std::string_view text, std::string_view cell_separators) {
  if (text == "all") return {std::string(text), {}, {}};
  const bool has_lists = text.find(':') != std::string_view::npos;
  const std::vector<std::string_view> sides = split(text, has_lists ? ":" : cell_separators);
  const bool has_gap = !has_lists && text.find(",,") < text.find_last_not_of(',');
  if (sides.size() != 2 || has_gap) {
    fail(
        "cannot read the target '{}'; write block,head or blocks:heads, such as 24,8 or 24:8,12, "
        "or give a table the titles block and head",
        excerpt(text));
  }
  return {std::string(text), IndexList(sides[0], "block"), IndexList(sides[1], "head")};
}

/// Such as "24:8,12 | 32:all", or two cells of a spreadsheet.
Entries parse_typed_line(std::string_view typed) {
  // A comment needs its space, since a spreadsheet's broken cell is #REF!.
  const std::string plain = normalize_typed(typed.substr(0, typed.find("# ")));
  std::string_view line = trim(plain);
  if (line.starts_with('(') || line.starts_with("[(") || line.starts_with("[[")) {
    return read_python(line);
  }
  const bool is_in_brackets = line.starts_with('[') && line.find(']') == line.size() - 1;
  if (is_in_brackets) line = line.substr(1, line.size() - 2);
  const bool is_semicolon_pair =
      line.find_first_of(",:|\t") == std::string_view::npos && split(line, ";").size() == 2;
  if (is_semicolon_pair) return {parse_entry(line, ";")};
  Entries entries;
  for (const std::string_view entry : split(line, "|;")) {
    const bool empty_cells = split(entry, ",").empty();
    if (!empty_cells) entries.push_back(parse_entry(entry, ",\t"));
  }
  return entries;
}

/// Empty cells, a rule such as Markdown's |---|, or Excel's note of its separator.
bool holds_nothing(std::string_view line) {
  const std::string plain = normalize_typed(line);
  const bool is_rule = plain.find("--") != std::string::npos ||
                       plain.find("==") != std::string::npos ||
                       plain.find('|') != std::string::npos;
  return split(plain, is_rule ? ",;\t |:+=-" : ",;\t ").empty() || trim(plain).starts_with("sep=");
}

/// The header of two columns, under which anything that is typed may stand.
bool is_pair_header(std::string_view line) {
  const std::string plain = normalize_typed(line);
  const std::vector<std::string_view> cells = split(plain, ",;:\t");
  const bool has_other_columns = std::ranges::count_if(plain, [](char one) {
                                   return contains(std::string_view(",;\t"), one);
                                 }) > 1;
  return cells.size() == 2 && !has_other_columns && (cells[0] == "block" || cells[0] == "blocks") &&
         (cells[1] == "head" || cells[1] == "heads");
}

/// Whether a line starts as 24,8 or 24:8 does, so that it is not to be taken for a note.
bool starts_as_target(std::string_view line) {
  const std::string plain = normalize_typed(line);
  const std::vector<std::string_view> sides = split(plain, ",;:\t");
  const auto is_list = [](std::string_view side) {
    return side == "all" || (side.find_first_not_of("0123456789-~.") == std::string_view::npos &&
                             std::ranges::count(side, '-') + std::ranges::count(side, '.') < 2);
  };
  return sides.size() >= 2 && is_list(sides[0]) &&
         is_list(sides[1].substr(0, sides[1].find_first_of(" |")));
}

/// Reads typed lines and tables. What stands above a header is its title or notes.
class LineReader {
 public:
  explicit LineReader(std::string_view text) : rest_(text) {}

  Entries read() && {
    while (!rest_.empty()) {
      std::string_view after = rest_;
      const std::string_view line = take_line(after);
      if (holds_nothing(line)) {
        may_be_title_ = true;
        rest_ = after;
      } else if (is_header(line, after)) {
        table_ = is_pair_header(line) ? std::nullopt : TargetTable::from_header(line);
        has_header_ = true;
        may_be_title_ = false;
        rest_ = after;
      } else {
        read_row(line, after);
      }
    }
    return std::move(entries_);
  }

  [[nodiscard]] static bool has_header(std::string_view text) {
    while (!text.empty()) {
      const std::string_view line = take_line(text);
      if (is_header(line, text)) return true;
    }
    return false;
  }

 private:
  /// "Ratio by block and head" is a title, which only the line below tells.
  [[nodiscard]] static bool is_header(std::string_view line, std::string_view below) {
    if (is_pair_header(line)) return true;
    const std::optional<TargetTable> table = TargetTable::from_header(line);
    if (!table || !table->is_split_by_spaces()) return table.has_value();
    std::string_view next;
    while (!below.empty() && holds_nothing(next)) {
      next = take_line(below);
    }
    const std::string row = normalize_typed(next);
    const auto is_number = [](std::string_view word) {
      return word == "all" || word.find_first_not_of("0123456789.-e+") == std::string_view::npos;
    };
    return std::ranges::count_if(split(row, " "), is_number) >= 2;
  }

  void read_row(std::string_view line, std::string_view after) {
    const std::string_view from_line = rest_;
    try {
      if (table_) {
        entries_.push_back(table_->take_row(rest_));
      } else {
        std::ranges::move(parse_typed_line(line), std::back_inserter(entries_));
        rest_ = after;
      }
      may_be_title_ = false;
    } catch (const UsageError&) {
      rest_ = after;
      if (trim(line).starts_with("# ")) return;
      if ((may_be_title_ || !has_header_) && skip_notes(from_line)) return;
      const bool is_cut = trim(line).starts_with("..") || line.ends_with("print shows all");
      if (is_cut) fail("the pasted table is cut short at '{}'; paste all its rows", excerpt(line));
      throw;
    }
  }

  /// Moves on to the next header, if there is one and only notes lie before it.
  bool skip_notes(std::string_view text) {
    std::optional<std::string_view> target;
    while (!text.empty()) {
      const std::string_view from_line = text;
      const std::string_view line = take_line(text);
      if (!is_header(line, text)) {
        if (!target && starts_as_target(line)) target = line;
        continue;
      }
      if (target && has_header_) return false;
      if (target) {
        fail(
            "'{}' above the table's header could be a target or a note; make it a row, or remove "
            "it",
            excerpt(*target));
      }
      rest_ = from_line;
      return true;
    }
    return false;
  }

  std::string_view rest_;
  std::optional<TargetTable> table_;
  bool has_header_ = false;
  bool may_be_title_ = false;  ///< A further table's title follows an empty line.
  Entries entries_;
};

std::string indices_in(const Literal& value, const Literal& whole) {
  const std::optional<std::vector<std::string>> items = value.flat_items();
  if (!items) fail("'{}' is not a (block, head) pair", excerpt(whole.text));
  return fmt::format("{}", fmt::join(*items, ","));
}

/// A number, `all` or a range, and not a target in quotes.
bool is_one_side(const Literal& value) {
  return value.is_scalar() && value.text.find_first_of(":,|") == std::string_view::npos;
}

void add_text(std::string_view quoted, Entries& entries) {
  std::string text(quoted);
  replace_all(text, "\\n", "\n");
  std::ranges::move(LineReader(text).read(), std::back_inserter(entries));
}

/// A row of a ranking, a group of a sweep, or heads by block as in {24: [8, 12]}.
void add_dict(const Literal& dict, Entries& entries) {
  const auto find = [&](std::string_view name) -> const Literal* {
    const auto found = std::ranges::find_if(
        dict.items, [&](const Literal& item) { return normalize_typed(*item.key) == name; });
    return found == dict.items.end() ? nullptr : &*found;
  };
  const Literal* block = find("block");
  const Literal* head = find("head");
  const Literal* group = find("heads");
  const auto is_by_block = [](const Literal& item) { return parse_index(*item.key).has_value(); };
  if (group != nullptr && group->kind == Literal::Kind::kString && !is_one_side(*group)) {
    add_text(group->text, entries);
  } else if (block != nullptr && head != nullptr) {
    entries.push_back(pasted_entry(indices_in(*block, dict), indices_in(*head, dict)));
  } else if (std::ranges::all_of(dict.items, is_by_block)) {
    for (const Literal& item : dict.items) {
      entries.push_back(pasted_entry(*item.key, indices_in(item, dict)));
    }
  } else {
    fail("'{}' lacks the keys block and head", excerpt(dict.text));
  }
}

void add_value(const Literal& value, Entries& entries) {
  if (value.kind == Literal::Kind::kString) return add_text(value.text, entries);
  if (value.kind == Literal::Kind::kWord || value.kind == Literal::Kind::kCall) {
    fail("'{}' in the pasted list is not a (block, head) pair", excerpt(value.text));
  }
  const std::vector<Literal>& items = value.items;
  if (items.empty()) return;
  const auto keys =
      std::ranges::count_if(items, [](const Literal& one) { return one.key.has_value(); });
  if (keys == std::ssize(items)) return add_dict(value, entries);
  if (keys > 0 || is_one_side(items.front())) {
    if (keys > 0 || items.size() != 2) {
      fail("'{}' has {} values, so it is not a (block, head) pair; paste only the pairs",
           excerpt(value.text), items.size());
    }
    entries.push_back(pasted_entry(items[0].text, indices_in(items[1], value)));
    return;
  }
  const auto is_array = [](const Literal& one) { return one.kind == Literal::Kind::kArray; };
  if (value.kind == Literal::Kind::kTuple && items.size() == 2 &&
      std::ranges::all_of(items, is_array)) {
    fail("'{}' could be pairs, or blocks and then heads as np.where gives; paste a list of pairs",
         excerpt(value.text));
  }
  for (const Literal& item : items) {
    add_value(item, entries);
  }
}

Entries read_python(std::string_view text) {
  const std::vector<Literal> values = parse_literals(text);
  Entries entries;
  for (const Literal& value : values) {
    if (value.key) fail("'{}' starts a second value; paste one list", excerpt(*value.key));
    const bool is_flat = !value.is_scalar() && value.kind != Literal::Kind::kTuple &&
                         !value.items.empty() && value.flat_items() && is_one_side(value.items[0]);
    if (is_flat && values.size() == 1) {
      fail("'{}' could be blocks, heads or a pair; write pairs as [(24, 8), (24, 12)]",
           excerpt(value.text));
    }
    add_value(value, entries);
  }
  return entries;
}

/// A table's title may start with a bracket too, and so may [0, 8]:all and [24:8,12].
bool is_python(std::string_view text) {
  if (!starts_as_literal(text)) return false;
  const size_t dict = std::min(text.find('{'), text.find("dict("));
  if (dict < text.find('\n', text.find_first_not_of("[( \n"))) return true;
  const std::string_view first = trim(text);
  const std::string_view line = first.substr(0, first.find('\n'));
  const bool is_typed = line.starts_with('[') && line.find(':') != std::string_view::npos &&
                        line.find_first_of("\"'(#") == std::string_view::npos;
  return !is_typed && !LineReader::has_header(text);
}

}  // namespace

Targets::Targets(std::string_view text) {
  remove_prefix(text, "\uFEFF");
  const std::string pasted = without_code_fences(text);
  const std::string plain = plain_punctuation(pasted);
  entries_ = is_python(plain) ? read_python(plain) : LineReader(pasted).read();
}

}  // namespace headscope
