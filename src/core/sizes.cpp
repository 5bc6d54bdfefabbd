#include <array>
#include <cmath>
#include <locale>
#include <sstream>

#include "core/fail.h"
#include "core/text.h"
#include "headscope/selectors.h"

namespace headscope {
namespace {

constexpr std::array<std::string_view, 5> kUnits = {"B", "kB", "MB", "GB", "TB"};

std::optional<double> bytes_per(std::string_view unit) {
  if (unit.empty() || unit == "b") return 1.0;
  const size_t prefix = std::string_view("kmgt").find(unit.front());
  if (prefix == std::string_view::npos) return std::nullopt;
  const std::string_view rest = unit.substr(1);
  if (rest.empty() || rest == "b") return std::pow(1000.0, prefix + 1);
  if (rest == "ib") return std::pow(1024.0, prefix + 1);
  return std::nullopt;
}

}  // namespace

int64_t parse_size(std::string_view text) {
  const std::string normalized = normalize_typed(text);
  const std::string_view plain = trim(normalized);
  const size_t unit_begin = std::min(plain.find_first_not_of("0123456789."), plain.size());
  std::istringstream digits{std::string(plain.substr(0, unit_begin))};
  digits.imbue(std::locale::classic());
  double number = 0;
  const std::optional<double> unit = bytes_per(trim(plain.substr(unit_begin)));
  if (!(digits >> number) || !digits.eof() || !unit || number * *unit > 0x1p62) {
    fail("cannot read the size '{}'; write it like 500MB, 4GB or 1.5GiB", excerpt(text));
  }
  return std::llround(number * *unit);
}

std::string format_size(int64_t bytes) {
  auto value = static_cast<double>(bytes);
  size_t unit = 0;
  while (value >= 999.5 && unit + 1 < kUnits.size()) {
    value /= 1000;
    ++unit;
  }
  return fmt::format("{:.3g} {}", value, kUnits.at(unit));
}

}  // namespace headscope
