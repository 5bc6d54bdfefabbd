#pragma once

#include "headscope/routed_prompt.h"

namespace headscope {

/// The time and region that stand between square brackets, or nothing if that is just text. Throws
/// UsageError if it is meant as a marker, or may be, and cannot be read.
[[nodiscard]] std::optional<RoutedPhrase> parse_marker(std::string_view text,
                                                       const std::vector<std::string>& regions);

}  // namespace headscope
