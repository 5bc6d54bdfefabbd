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
    // As a double, the highest 64-bit numbers round up to the limit.
    const bool is_high = json.is_number_unsigned() && *json.template get_ptr<const uint64_t*>() <=
                                                          uint64_t{std::numeric_limits<T>::max()};
    const bool fits = is_high || (real < limit && real >= (std::is_signed_v<T> ? -limit : 0));
    if (!fits || real != std::floor(real)) {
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

/// The size of JSON text when it is quoted as a string, as a run's index is in its header.
[[nodiscard]] int64_t quoted_size(const std::string& text);

[[nodiscard]] bool is_utf8(const std::string& text);

}  // namespace headscope
