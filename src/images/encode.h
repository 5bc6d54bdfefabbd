#pragma once

#include <cstddef>
#include <span>
#include <string>

#include "headscope/pixels.h"

namespace headscope {

[[nodiscard]] std::string encode_png(const Pixels& pixels);
[[nodiscard]] std::string encode_jpeg(const Pixels& pixels);
[[nodiscard]] std::string base64(std::span<const std::byte> bytes);

}  // namespace headscope
