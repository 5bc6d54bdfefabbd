#include "figures/scripts.h"

#include <algorithm>
#include <initializer_list>

#include "core/numbers.h"

namespace headscope {
namespace {

using CodeRange = std::pair<char32_t, char32_t>;

bool is_among(char32_t code, std::initializer_list<CodeRange> ranges) {
  return std::ranges::any_of(ranges, [code](const CodeRange& range) {
    return code >= range.first && code <= range.second;
  });
}

bool is_kana(char32_t code) {
  return is_among(code, {{0x3041, 0x30FA}, {0xFF66, 0xFF9F}});
}

bool is_hangul(char32_t code) {
  return is_among(code, {{0x1100, 0x11FF}, {0x3131, 0x318E}, {0xAC00, 0xD7A3}});
}

bool is_thai_or_lao_mark(char32_t code) {
  const char32_t as_thai = code & ~char32_t{0x80};  // Lao repeats Thai's layout.
  return is_among(as_thai, {{0x0E31, 0x0E31}, {0x0E33, 0x0E3C}, {0x0E47, 0x0E4E}});
}

char32_t composed_hangul(char32_t first, char32_t second) {
  constexpr char32_t kFirstSyllable = 0xAC00;
  constexpr char32_t kVowels = 21;
  constexpr char32_t kEndings = 28;
  if (is_among(first, {{0x1100, 0x1112}}) && is_among(second, {{0x1161, 0x1175}})) {
    return kFirstSyllable + ((first - 0x1100) * kVowels + (second - 0x1161)) * kEndings;
  }
  const bool is_open =
      is_among(first, {{kFirstSyllable, 0xD7A3}}) && (first - kFirstSyllable) % kEndings == 0;
  return is_open && is_among(second, {{0x11A8, 0x11C2}}) ? first + (second - 0x11A7) : 0;
}

}  // namespace

Language language_of(std::u32string_view text) {
  if (std::ranges::any_of(text, is_kana)) return Language::kJapanese;
  return std::ranges::any_of(text, is_hangul) ? Language::kKorean : Language::kChinese;
}

bool is_wide(char32_t code) {
  return is_among(code, {{0x2E80, 0xA4CF},
                         {0xAC00, 0xD7A3},
                         {0xF900, 0xFAFF},
                         {0xFE30, 0xFE6F},
                         {0xFF01, 0xFF60},
                         {0xFFE0, 0xFFE6},
                         {0x1F300, 0x1FAFF},
                         {0x20000, 0x3FFFF}});
}

bool is_invisible(char32_t code) {
  return is_among(code, {{0x7F, 0x9F},
                         {0x200B, 0x200F},
                         {0x2028, 0x202E},
                         {0x2060, 0x206F},
                         {0x3000, 0x3000},
                         {0xFE00, 0xFE0F},
                         {0xFEFF, 0xFEFF},
                         {0xE0000, 0xE01EF}});
}

bool needs_shaping(char32_t code) {
  return is_thai_or_lao_mark(code) ||
         is_among(code, {{0x0590, 0x0DFF},  // Hebrew, Arabic and their kin; the scripts of India
                         {0x0F00, 0x109F},  // Tibetan, Myanmar
                         {0x1100, 0x11FF},  // Hangul that makes no modern syllable
                         {0x1700, 0x18AF},  // Philippine scripts, Khmer, Mongolian
                         {0x1900, 0x1AAF},
                         {0x1B00, 0x1C4F},
                         {0xA800, 0xAAFF},
                         {0xABC0, 0xABFF},
                         {0xFB1D, 0xFDFF},  // Presentation forms of Hebrew and Arabic
                         {0xFE70, 0xFEFC},
                         {0x10800, 0x11FFF},
                         {0x1E800, 0x1EEFF}});
}

bool may_break_between(char32_t before, char32_t after) {
  constexpr std::u32string_view kOpening = U"([{“‘（「『【《〈เแโใไ";
  constexpr std::u32string_view kClosing =
      U")]}.,:;!?”’）」』】》〉、。，．：；！？ー々ﾞﾟ\u3099\u309A";
  if (contains(kOpening, before) || contains(kClosing, after) || is_invisible(after) ||
      is_thai_or_lao_mark(after)) {
    return false;
  }
  const auto has_no_spaces = [](char32_t code) {
    return is_wide(code) || is_kana(code) || is_among(code, {{0x0E01, 0x0EFF}});
  };
  return has_no_spaces(before) || has_no_spaces(after);
}

char32_t composed(char32_t first, char32_t second) {
  constexpr std::u32string_view kVoiceable =
      U"かきくけこさしすせそたちつてとはひふへほカキクケコサシスセソタチツテトハヒフヘホ";
  constexpr std::u32string_view kHalfVoiceable = U"はひふへほハヒフヘホ";
  if (second == 0x3099 && first == U'ウ') return U'ヴ';
  if (second == 0x3099 && contains(kVoiceable, first)) return first + 1;
  if (second == 0x309A && contains(kHalfVoiceable, first)) return first + 2;
  return composed_hangul(first, second);
}

}  // namespace headscope
