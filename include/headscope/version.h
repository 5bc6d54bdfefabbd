#pragma once

#include <string_view>

namespace headscope {

inline constexpr std::string_view kVersion = "0.2.0";

}  // namespace headscope
