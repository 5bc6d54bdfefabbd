#include "headscope/table.h"

#include <algorithm>
#include <cmath>
#include <ostream>
#include <set>

#include "core/fail.h"
#include "core/numbers.h"
#include "core/text.h"
#include "store/columns.h"
#include "store/json.h"

namespace headscope {
namespace {

bool is_missing(const Cell& cell) {
  const auto* number = std::get_if<double>(&cell);
  return std::holds_alternative<std::monostate>(cell) ||
         (number != nullptr && !std::isfinite(*number));
}

std::string text_cell(const Cell& cell) {
  if (is_missing(cell)) return "-";
  if (const auto* number = std::get_if<double>(&cell)) {
    const bool tiny = *number != 0 && std::abs(*number) < 0.0001;
    return tiny ? fmt::format("{:.1e}", *number) : fmt::format("{:.4f}", *number);
  }
  if (const auto* whole = std::get_if<int64_t>(&cell)) return std::to_string(*whole);
  return excerpt(std::get<std::string>(cell), 200);
}

/// Measurements are fp32, so this is the shortest text that loses nothing.
std::string exact_number(const Cell& cell) {
  if (const auto* whole = std::get_if<int64_t>(&cell)) return std::to_string(*whole);
  return fmt::format("{}", static_cast<float>(std::get<double>(cell)));
}

std::string csv_cell(const Cell& cell) {
  if (is_missing(cell)) return "";
  if (!std::holds_alternative<std::string>(cell)) return exact_number(cell);
  std::string text = std::get<std::string>(cell);
  // A spreadsheet would run text that starts like a formula.
  if (text.find_first_of("=+-@\t\r") == 0) text.insert(0, "'");
  if (text.find_first_of(",\"\r\n") == std::string::npos) return text;
  replace_all(text, "\"", "\"\"");
  return '"' + text + '"';
}

std::string json_cell(const Cell& cell) {
  if (is_missing(cell)) return "null";
  if (const auto* text = std::get_if<std::string>(&cell)) return dump_json(*text);
  return exact_number(cell);
}

void write_text(const Table& table, std::ostream& out) {
  struct Column {
    size_t width = 0;  ///< 0 while it has no value.
    bool is_text = false;
  };
  std::vector<Column> columns(table.columns.size());
  for (int64_t row = 0; row < table.rows; ++row) {
    const std::vector<Cell> cells = table.row(row);
    for (size_t i = 0; i < cells.size(); ++i) {
      if (is_missing(cells[i])) continue;
      columns[i].width =
          std::max({columns[i].width, table.columns[i].size(), text_cell(cells[i]).size()});
      columns[i].is_text = std::holds_alternative<std::string>(cells[i]);
    }
  }
  const auto write_line = [&](const std::vector<Cell>& cells) {
    std::string line;
    for (size_t i = 0; i < cells.size(); ++i) {
      if (columns[i].width == 0) continue;
      line += columns[i].is_text ? fmt::format("{:<{}}  ", text_cell(cells[i]), columns[i].width)
                                 : fmt::format("{:>{}}  ", text_cell(cells[i]), columns[i].width);
    }
    out << line.substr(0, line.find_last_not_of(' ') + 1) << '\n';
  };
  write_line({table.columns.begin(), table.columns.end()});
  for (int64_t row = 0; row < table.rows; ++row) {
    write_line(table.row(row));
  }
}

void write_csv(const Table& table, std::ostream& out) {
  const auto write_line = [&](const std::vector<Cell>& cells) {
    for (size_t i = 0; i < cells.size(); ++i) {
      out << (i > 0 ? "," : "") << csv_cell(cells[i]);
    }
    out << '\n';
  };
  write_line({table.columns.begin(), table.columns.end()});
  for (int64_t row = 0; row < table.rows; ++row) {
    write_line(table.row(row));
  }
}

void write_json(const Table& table, std::ostream& out) {
  std::vector<std::string> keys;
  keys.reserve(table.columns.size());
  for (const std::string& column : table.columns) {
    keys.push_back(dump_json(column) + ": ");
  }
  out << '[';
  for (int64_t row = 0; row < table.rows; ++row) {
    out << (row > 0 ? ",\n  {" : "\n  {");
    const std::vector<Cell> cells = table.row(row);
    for (size_t i = 0; i < cells.size(); ++i) {
      out << (i > 0 ? ", " : "") << keys[i] << json_cell(cells[i]);
    }
    out << '}';
  }
  out << "\n]\n";
}

void write_targets(const Table& table, std::ostream& out) {
  const auto block = index_of(table.columns, "block");
  const auto head = index_of(table.columns, "head");
  if (!block || !head) fail("this table lists no heads; choose format=table, csv or json");
  std::set<std::string> written;
  for (int64_t row = 0; row < table.rows; ++row) {
    const std::vector<Cell> cells = table.row(row);
    if (is_missing(cells[*block])) fail("a mean over heads names no head, so it has no targets");
    const std::string line = csv_cell(cells[*block]) + "," + csv_cell(cells[*head]);
    if (written.insert(line).second) out << line << '\n';
  }
}

}  // namespace

Table Table::of(std::vector<std::string> columns, std::vector<std::vector<Cell>> rows) {
  const int64_t count = std::ssize(rows);
  return {std::move(columns), count,
          [rows = std::move(rows)](int64_t row) { return rows.at(row); }};
}

Table with_block_names(Table table, const BlockLists& lists) {
  const std::optional<int64_t> column = index_of(table.columns, "block");
  if (lists.size() < 2 || !column) return table;
  table.columns.emplace_back(columns::kBlockName);
  table.row = [row = std::move(table.row), lists, column = *column](int64_t index) {
    std::vector<Cell> cells = row(index);
    const int64_t* block = std::get_if<int64_t>(&cells[column]);
    std::string name = block == nullptr ? "" : name_of_block(lists, static_cast<int>(*block));
    cells.emplace_back();
    if (!name.empty()) cells.back() = std::move(name);
    return cells;
  };
  return table;
}

TableFormat parse_table_format(std::string_view name) {
  if (name == "table") return TableFormat::kText;
  if (name == "csv") return TableFormat::kCsv;
  if (name == "json") return TableFormat::kJson;
  if (name == "targets") return TableFormat::kTargets;
  fail("there is no format '{}'; choose table, csv, json or targets", excerpt(name));
}

void write_table(const Table& table, TableFormat format, std::ostream& out) {
  switch (format) {
    case TableFormat::kText: return write_text(table, out);
    case TableFormat::kCsv: return write_csv(table, out);
    case TableFormat::kJson: return write_json(table, out);
    case TableFormat::kTargets: return write_targets(table, out);
  }
}

}  // namespace headscope
