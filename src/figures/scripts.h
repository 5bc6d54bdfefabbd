#pragma once

#include <string>
#include <string_view>

/// What drawing needs to know of the world's scripts.
namespace headscope {

/// Chinese, Japanese and Korean share characters, and each draws some of them differently.
enum class Language { kChinese, kJapanese, kKorean };

/// Japanese if the text has kana, Korean if it has hangul, and otherwise Chinese.
[[nodiscard]] Language language_of(std::u32string_view text);

/// Whether it fills a square, as Chinese, Japanese and Korean characters and emoji do.
[[nodiscard]] bool is_wide(char32_t code);

/// Whether it leaves no ink of its own, as joiners and variation selectors do.
[[nodiscard]] bool is_invisible(char32_t code);

/// Whether it is wrong when set alone from left to right, as Arabic, Hebrew and Indic letters are.
[[nodiscard]] bool needs_shaping(char32_t code);

/// Whether a line may end between two characters that have no space between them.
[[nodiscard]] bool may_break_between(char32_t before, char32_t after);

/// The one character that two make, for the hangul and kana that macOS takes apart. Otherwise 0.
[[nodiscard]] char32_t composed(char32_t first, char32_t second);

}  // namespace headscope
