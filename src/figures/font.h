#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

/// The font that is built in, DejaVu Sans. Sizes are the em's height in pixels.
namespace headscope {

/// Bytes that are not UTF-8 become U+FFFD, and characters that XML forbids become spaces.
[[nodiscard]] std::string printable(std::string_view text);

[[nodiscard]] double text_width(std::string_view text, double size);

/// The text, cut short with an ellipsis if it is wider than `width`.
[[nodiscard]] std::string fit_text(std::string_view text, double size, double width);

/// Calls `ink` for each pixel that the text covers, with a baseline at y = 0 that starts at `left`.
void trace_text(std::string_view text, double size, double left,
                const std::function<void(int x, int y, double coverage)>& ink);

}  // namespace headscope
