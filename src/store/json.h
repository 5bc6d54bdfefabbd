#pragma once

#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

namespace headscope {

/// As the library's, but it refuses a number that an integer cannot hold, which that one casts.
template <typename T, typename = void>
struct CheckedSerializer : nlohmann::adl_serializer<T> {};

template <typename T>
struct CheckedSerializer<T, std::enable_if_t<std::is_integral_v<T> && !std::is_same_v<T, bool>>>
    : nlohmann::adl_serializer<T> {
  template <typename Value>
  static void from_json(const Value& json, T& number) {
    const auto real = json.template get<double>();
    const double limit = std::ldexp(1.0, std::numeric_limits<T>::digits);
    if (!(real < limit && real >= (std::is_signed_v<T> ? -limit : 0)) || real != std::floor(real)) {
      throw Value::other_error::create(0, json.dump() + " is no whole number in range", nullptr);
    }
    nlohmann::from_json(json, number);
  }
};

using Json = nlohmann::basic_json<std::map, std::vector, std::string, bool, int64_t, uint64_t,
                                  double, std::allocator, CheckedSerializer>;

/// Parses text from a file. Throws Json::exception, also past the limits on nesting and on the
/// number of values, which guard the stack and the memory.
[[nodiscard]] Json parse_json(std::string_view text);

/// Never throws: bytes that are not UTF-8 are replaced.
[[nodiscard]] std::string dump_json(const Json& value, int indent = -1);

}  // namespace headscope
