#pragma once

#include <cstddef>
#include <span>
#include <string>

#include "headscope/pixels.h"

namespace headscope {

[[nodiscard]] std::string encode_png(const Pixels& pixels);
[[nodiscard]] std::string encode_jpeg(const Pixels& pixels);
[[nodiscard]] std::string base64(std::span<const std::byte> bytes);

/// Passes over characters that are not digits of base 64.
[[nodiscard]] std::string from_base64(std::string_view text);

}  // namespace headscope
