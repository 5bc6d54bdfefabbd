#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

/// Text in the built-in DejaVu Sans, with installed fonts for the characters that it lacks. Sizes
/// are the em's height in pixels.
namespace headscope {

/// Bytes that are not UTF-8 become U+FFFD, and characters that XML forbids become spaces.
[[nodiscard]] std::string printable(std::string_view text);

[[nodiscard]] double text_width(std::string_view text, double size);

/// The text, cut short with an ellipsis if it is wider than `width`.
[[nodiscard]] std::string fit_text(std::string_view text, double size, double width);

/// Lines of at most `width`, broken at spaces, and between characters in scripts that have none.
[[nodiscard]] std::vector<std::string> wrap_text(std::string_view text, double size, double width);

/// Calls `ink` for each pixel that the text covers, with a baseline at y = 0 that starts at `left`.
void trace_text(std::string_view text, double size, double left,
                const std::function<void(int x, int y, double coverage)>& ink);

/// What `trace_text` cannot draw right of these texts, and what the user can do about it.
[[nodiscard]] std::vector<std::string> font_warnings(const std::vector<std::string_view>& texts);

}  // namespace headscope
