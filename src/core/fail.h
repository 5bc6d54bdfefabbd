#pragma once

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <utility>

#include "headscope/error.h"

namespace headscope {

/// Throws an error with a formatted message.
template <typename Kind = UsageError, typename... Arguments>
[[noreturn]] void fail(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
  throw Kind(fmt::format(format, std::forward<Arguments>(arguments)...));
}

}  // namespace headscope
