#include "store/json.h"

#include "core/fail.h"
#include "store/limits.h"

namespace headscope {
namespace {

/// A pass of its own, because the library's parser with a callback takes quadratic time.
void check_json_limits(std::string_view text) {
  int64_t depth = 0;
  int64_t values = 0;
  bool in_string = false;
  for (size_t i = 0; i < text.size(); ++i) {
    const char letter = text[i];
    if (letter == '"') in_string = !in_string;
    if (in_string) {
      i += letter == '\\' ? 1 : 0;
      continue;
    }
    const bool opens = letter == '[' || letter == '{';
    if (opens) ++depth;
    if (letter == ']' || letter == '}') --depth;
    if (opens || letter == ',') ++values;
    if (depth <= limits::kNesting && values <= limits::kJsonValues) continue;
    const std::string fault = depth > limits::kNesting
                                  ? fmt::format("nested over {} deep", limits::kNesting)
                                  : fmt::format("over {} values", limits::kJsonValues);
    throw Json::other_error::create(0, fault, nullptr);
  }
}

}  // namespace

Json parse_json(std::string_view text) {
  check_json_limits(text);
  return Json::parse(text);
}

std::string dump_json(const Json& value, int indent) {
  return value.dump(indent, ' ', false, Json::error_handler_t::replace);
}

int64_t quoted_size(const std::string& text) {
  return std::ssize(dump_json(text));
}

bool is_utf8(const std::string& text) {
  return Json::parse(dump_json(text)).get<std::string>() == text;
}

}  // namespace headscope
