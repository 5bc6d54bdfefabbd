#include "core/text.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "core/paths.h"

namespace headscope {
namespace {

std::optional<std::string> plain_form(char32_t code) {
  constexpr char32_t kFullWidthOffset = 0xFEE0;
  if (code >= 0xFF01 && code <= 0xFF5E) {
    return std::string(1, static_cast<char>(code - kFullWidthOffset));
  }
  if ((code >= 0x2000 && code <= 0x200A) || code == 0x202F || code == 0x3000) return " ";
  constexpr std::array<std::pair<std::u32string_view, std::string_view>, 12> kForms = {{
      {U"\uFEFF\u200B\u200C\u200D\u200E\u200F\u202A\u202C\u2060", ""},
      {U"\u2028\u2029", "\n"},
      {U"‐‑‒–—―−ーｰ﹣", "-"},  // A Japanese keyboard's minus key gives the long vowel mark.
      {U"〜∼", "~"},
      {U"、､﹐﹑", ","},
      {U"。｡", "."},
      {U"∶︰﹕", ":"},
      {U"﹔", ";"},
      {U"【「｢『〔", "["},
      {U"】」｣』〕", "]"},
      {U"‘’", "'"},
      {U"“”„", "\""},
  }};
  for (const auto& [typed, plain] : kForms) {
    if (typed.find(code) != std::u32string_view::npos) return std::string(plain);
  }
  return std::nullopt;
}

}  // namespace

std::string_view trim(std::string_view text) {
  constexpr std::string_view kBlank = " \t\r\n";
  const size_t first = text.find_first_not_of(kBlank);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(kBlank) - first + 1);
}

std::vector<std::string_view> split(std::string_view text, std::string_view separators) {
  std::vector<std::string_view> parts;
  for (size_t begin = 0; begin < text.size();) {
    const size_t end = std::min(text.find_first_of(separators, begin), text.size());
    const std::string_view part = trim(text.substr(begin, end - begin));
    if (!part.empty()) parts.push_back(part);
    begin = end + 1;
  }
  return parts;
}

void replace_all(std::string& text, std::string_view from, std::string_view to) {
  std::string result;
  size_t done = 0;
  for (size_t found = text.find(from); found != std::string::npos; found = text.find(from, done)) {
    result.append(text, done, found - done).append(to);
    done = found + from.size();
  }
  text = result.append(text, done);
}

std::string plain_punctuation(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const auto byte = [&](size_t i) { return static_cast<unsigned char>(text[i]); };
    const bool has_three_bytes = text.size() >= 3 && (byte(0) & 0xF0) == 0xE0 &&
                                 (byte(1) & 0xC0) == 0x80 && (byte(2) & 0xC0) == 0x80;
    if (has_three_bytes) {
      const char32_t code = (byte(0) & 0x0FU) << 12 | (byte(1) & 0x3FU) << 6 | (byte(2) & 0x3FU);
      result += plain_form(code).value_or(std::string(text.substr(0, 3)));
      text.remove_prefix(3);
    } else if (remove_prefix(text, "\u00A0")) {
      result += ' ';
    } else if (remove_prefix(text, "\u00D7")) {
      result += 'x';
    } else {
      result += text.front();
      text.remove_prefix(1);
    }
  }
  return result;
}

std::string normalize_typed(std::string_view text) {
  std::string result = plain_punctuation(text);
  std::erase_if(result, [](char letter) { return letter == '"' || letter == '\''; });
  for (char& letter : result) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return result;
}

std::optional<int> parse_index(std::string_view text) {
  if (text.empty() || text.front() == '-') return std::nullopt;
  int value = 0;
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, value);
  if (error != std::errc() || stop != end) return std::nullopt;
  return value;
}

std::optional<double> parse_decimal(std::string_view text) {
  const size_t point = std::min(text.find_first_of(".,"), text.size());
  const std::string_view decimals = text.substr(std::min(point + 1, text.size()));
  const std::string digits = std::string(text.substr(0, point)).append(decimals);
  if (digits.empty() || digits.find_first_not_of("0123456789") != std::string::npos) return {};
  double value = 0;
  for (const char digit : digits) {
    value = 10 * value + (digit - '0');
  }
  return value / std::pow(10.0, static_cast<double>(decimals.size()));
}

std::optional<std::vector<int>> parse_indices(std::string_view text, std::string_view separators) {
  const std::string plain = normalize_typed(text);
  std::vector<int> indices;
  for (const std::string_view part : split(plain, separators)) {
    const std::optional<int> index = parse_index(part);
    if (!index) return std::nullopt;
    indices.push_back(*index);
  }
  return indices;
}

std::string_view take_line(std::string_view& text) {
  const std::string_view line = text.substr(0, text.find_first_of("\r\n"));
  text.remove_prefix(line.size());
  remove_prefix(text, "\r");
  remove_prefix(text, "\n");
  return line;
}

bool remove_prefix(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

std::string decode_text(std::string_view bytes) {
  const bool is_big_endian = remove_prefix(bytes, "\xFE\xFF");
  if (!is_big_endian && !remove_prefix(bytes, "\xFF\xFE")) return std::string(bytes);
  std::u16string units;
  for (size_t i = 0; i + 1 < bytes.size(); i += 2) {
    const auto first = static_cast<unsigned char>(bytes[i]);
    const auto second = static_cast<unsigned char>(bytes[i + 1]);
    units += static_cast<char16_t>(is_big_endian ? 256 * first + second : 256 * second + first);
  }
  try {
    return utf8(std::filesystem::path(units));  // The standard library's only converter.
  } catch (const std::exception&) {
    return std::string(bytes);  // Whatever parses it will refuse it.
  }
}

std::string excerpt(std::string_view text, size_t limit) {
  const auto continues_character = [](char byte) { return (byte & 0xC0) == 0x80; };
  size_t length = std::min(limit, text.size());
  while (length < text.size() && length > 0 && continues_character(text[length])) {
    --length;
  }
  std::string result(text.substr(0, length));
  for (char& letter : result) {
    if (static_cast<unsigned char>(letter) < ' ') letter = ' ';
  }
  return length < text.size() ? result + "..." : result;
}

}  // namespace headscope
