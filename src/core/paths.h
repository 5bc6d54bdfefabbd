#pragma once

#include <filesystem>
#include <string>

#include "core/text.h"

namespace headscope {

/// A path as UTF-8, on Windows too.
[[nodiscard]] inline std::string utf8(const std::filesystem::path& path) {
  const std::u8string text = path.u8string();
  return {text.begin(), text.end()};
}

[[nodiscard]] inline std::filesystem::path path_from_utf8(std::string_view text) {
  return std::u8string(text.begin(), text.end());
}

/// In lower case, with its dot.
[[nodiscard]] inline std::string extension_of(const std::filesystem::path& path) {
  return normalize_typed(utf8(path.extension()));
}

/// A path for a one-line message.
[[nodiscard]] std::string in_quotes(const std::filesystem::path& path);

}  // namespace headscope
