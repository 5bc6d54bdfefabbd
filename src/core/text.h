#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace headscope {

[[nodiscard]] std::string_view trim(std::string_view text);

/// The trimmed, non-empty parts between any of the separators.
[[nodiscard]] std::vector<std::string_view> split(std::string_view text,
                                                  std::string_view separators);

void replace_all(std::string& text, std::string_view from, std::string_view to);

/// Puts ASCII in place of the full-width characters and punctuation of Chinese and Japanese
/// keyboards, and of typographic spaces, dashes and quotes. Drops invisible marks.
[[nodiscard]] std::string plain_punctuation(std::string_view text);

/// Undoes what keyboards, editors and spreadsheets do to typed text: makes its punctuation plain,
/// lowers the case and drops quotes.
[[nodiscard]] std::string normalize_typed(std::string_view text);

/// Reads decimal digits and nothing else.
[[nodiscard]] std::optional<int> parse_index(std::string_view text);

/// A number as people type it, with a decimal point or comma, and nothing else.
[[nodiscard]] std::optional<double> parse_decimal(std::string_view text);

/// Reads typed whole numbers between any of the separators.
[[nodiscard]] std::optional<std::vector<int>> parse_indices(std::string_view text,
                                                            std::string_view separators);

/// Takes the first line off the text, and returns it without its end.
std::string_view take_line(std::string_view& text);

/// Returns whether the prefix was there.
bool remove_prefix(std::string_view& text, std::string_view prefix);

/// A text file's content as UTF-8. Windows tools may have written UTF-16, with its mark.
[[nodiscard]] std::string decode_text(std::string_view bytes);

/// Someone else's text, cut short and without control characters, for a one-line message.
[[nodiscard]] std::string excerpt(std::string_view text, size_t limit = 60);

}  // namespace headscope
