#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

namespace headscope {

using Json = nlohmann::json;

/// Parses text from a file. Throws Json::exception, also past the limits on nesting and on the
/// number of values, which guard the stack and the memory.
[[nodiscard]] Json parse_json(std::string_view text);

/// Never throws: bytes that are not UTF-8 are replaced.
[[nodiscard]] std::string dump_json(const Json& value, int indent = -1);

}  // namespace headscope
