#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

namespace headscope {

using Json = nlohmann::json;

/// Parses text from a file. Throws Json::exception, also for nesting deep enough to exhaust the
/// stack.
[[nodiscard]] inline Json parse_json(std::string_view text) {
  constexpr int kMaxDepth = 64;
  return Json::parse(text, [](int depth, Json::parse_event_t /*event*/, Json& /*value*/) {
    if (depth > kMaxDepth) throw Json::other_error::create(0, "nested too deeply", nullptr);
    return true;
  });
}

/// Never throws: bytes that are not UTF-8 are replaced.
[[nodiscard]] inline std::string dump_json(const Json& value, int indent = -1) {
  return value.dump(indent, ' ', false, Json::error_handler_t::replace);
}

}  // namespace headscope
