#include "core/text.h"

#include <algorithm>
#include <charconv>

#include "core/paths.h"

namespace headscope {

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

std::string normalize_typed(std::string_view text) {
  std::string result(text);
  for (const char* dropped :
       {"\uFEFF", "\u200B", "\"", "'", "\u201C", "\u201D", "\u2018", "\u2019"}) {
    replace_all(result, dropped, "");
  }
  for (const char* space : {"\u00A0", "\u2009", "\u202F"}) {
    replace_all(result, space, " ");
  }
  replace_all(result, "\u2013", "-");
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
