#include "store/columns.h"

#include <algorithm>
#include <set>

#include "core/fail.h"
#include "core/numbers.h"
#include "core/text.h"
#include "headscope/metrics.h"
#include "store/arrays.h"
#include "store/json.h"
#include "store/limits.h"

namespace headscope {
namespace {

/// Whether a table of metrics could already have a column of this name.
/// The audit's column does not, as a column of one's own named "output" has no standard error.
bool reads_as_standard_error(std::string_view name) {
  return name.ends_with(columns::kErrorSuffix) && name != "output_error";
}

bool is_taken_in_tables(std::string_view name) {
  const auto is_named = [&](const MetricInfo& metric) { return metric.name == name; };
  return std::ranges::any_of(kMetrics, is_named) || contains(columns::kLabels, name) ||
         name == columns::kBlockName || reads_as_standard_error(name);
}

/// Names are typed into lists, such as --metrics a,b, and head the columns of tables.
void check_typable(std::string_view name, std::string_view noun) {
  if (trim(name).empty()) fail("a {} needs a name, and this one is empty", noun);
  if (const std::string text(name); !is_utf8(text)) {
    fail("the name of the {} {} is not UTF-8", noun, excerpt(dump_json(text)));
  }
  if (std::ssize(name) > limits::kNameBytes) {
    fail("the name of the {} '{}' is too long; it may take {} bytes", noun, excerpt(name, 30),
         limits::kNameBytes);
  }
  const auto is_barred = [](unsigned char letter) {
    return letter < ' ' || letter == 0x7f || letter == ',' || letter == ';';
  };
  if (std::ranges::any_of(name, is_barred) || trim(name) != name) {
    fail(
        "the name of the {} '{}' has a comma, a semicolon, a control character or a space at an "
        "end, so it could not be typed in a list",
        noun, excerpt(name));
  }
}

}  // namespace

std::string columns::values_array(std::string_view column) {
  return fmt::format("{}{}", arrays::kColumnPrefix, column);
}

std::string columns::errors_array(std::string_view column) {
  return fmt::format("{}{}", arrays::kColumnErrorPrefix, column);
}

bool columns::is_array(std::string_view array) {
  return array.starts_with(arrays::kColumnPrefix) || array.starts_with(arrays::kColumnErrorPrefix);
}

std::string columns::of_segment(std::string_view segment) {
  return fmt::format("{}{}", kSegmentPrefix, segment);
}

void columns::check_own_name(std::string_view name) {
  check_typable(name, "column");
  const std::string typed = normalize_typed(name);
  if (typed.starts_with(kSegmentPrefix)) {
    fail("a column cannot be named '{}': names that start with {} are those of segments", name,
         kSegmentPrefix);
  }
  if (reads_as_standard_error(typed)) {
    fail("a column cannot be named '{}': names that end in {} are those of standard errors", name,
         kErrorSuffix);
  }
  if (is_taken_in_tables(typed)) {
    fail("a column cannot be named '{}': a built-in metric or label has that name", name);
  }
}

void columns::check_segment_name(std::string_view name) {
  check_typable(name, "segment");
  if (normalize_typed(of_segment(name)).ends_with(kErrorSuffix)) {
    fail("a segment cannot be named '{}': its metric {} would read as a standard error", name,
         of_segment(name));
  }
}

void columns::check_count(size_t count) {
  if (static_cast<int64_t>(count) <= limits::kColumns) return;
  fail("a run has room for {} columns and segments, not {}; use the same names at every call",
       limits::kColumns, count);
}

std::vector<std::string> Run::columns() const {
  const std::string_view prefix = arrays::kColumnPrefix;
  std::set<std::string_view> found;
  for (const auto& [key, record] : records) {
    for (auto array = record.arrays.lower_bound(prefix);
         array != record.arrays.end() && array->first.starts_with(prefix); ++array) {
      found.insert(std::string_view(array->first).substr(prefix.size()));
    }
  }
  std::erase_if(found, is_taken_in_tables);
  std::vector<std::string> names(found.begin(), found.end());
  const auto is_custom = [](const std::string& name) {
    return !name.starts_with(columns::kSegmentPrefix);
  };
  std::ranges::stable_sort(names, {}, is_custom);
  return names;
}

}  // namespace headscope
