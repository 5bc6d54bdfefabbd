// The checks that tests/fixtures/interface-*.cpp make of the public headers, all at compile time.
//
// A released interface may only grow: by new names, fields at the end of a struct, values at the
// end of an enum, and parameters with defaults at the end of a function.
//
// A fixture checks a struct inside a struct derived from it, where the names of nested types mean
// what they do in the header. What C++ cannot ask, such as the value of a default argument, is in
// the fixture's `//:` lines, which cmake/PinnedText.cmake checks.
#pragma once

#include <cstddef>
#include <type_traits>

/// The two types are the same.
#define SAME(...) static_assert(std::is_same_v<__VA_ARGS__>)

/// No field has come between these two, which would shift the values of a positional initialiser.
#define ADJACENT(Struct, before, after)                                    \
  static_assert(offsetof(Struct, after) ==                                 \
                aligned(offsetof(Struct, before) + sizeof(Struct::before), \
                        alignof(decltype(Struct::after))))

namespace headscope::pinned {

/// Stands for an argument of this type.
template <typename T>
T&& some();

/// Compiles only if the constructor that makes its argument is not explicit.
template <typename T>
T implicitly(const T& value);

constexpr size_t aligned(size_t offset, size_t alignment) {
  return (offset + alignment - 1) / alignment * alignment;
}

/// NaN equals NaN here.
template <typename T, typename U>
constexpr bool equal(T left, U right) {
  return left == right || (left != left && right != right);  // NOLINT(misc-redundant-expression)
}

/// Each takes only a function with this result whose parameters begin with these.
template <typename Result, typename... Parameters>
struct Signature {
  template <typename... Added>
  static constexpr bool function(Result (* /*pointer*/)(Parameters..., Added...)) {
    return true;
  }

  template <typename Class, typename... Added>
  static constexpr bool method(Result (Class::* /*pointer*/)(Parameters..., Added...)) {
    return true;
  }

  template <typename Class, typename... Added>
  static constexpr bool const_method(Result (Class::* /*pointer*/)(Parameters..., Added...) const) {
    return true;
  }
};

}  // namespace headscope::pinned
