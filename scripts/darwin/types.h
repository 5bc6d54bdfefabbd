// Gives glibc the integer types of macOS, where int64_t and off_t are long long, and so differ from
// ptrdiff_t and size_t. It is included before all else.
#pragma clang system_header

#define _LIBCPP_ENABLE_CXX20_REMOVED_TYPE_TRAITS  // For Debian's old Boost.

#include <bits/types.h>

#define __int64_t long long
#define __uint64_t unsigned long long
#define __int_least64_t long long
#define __uint_least64_t unsigned long long
#define __off64_t long long
#define __off_t long long

#include <cstdint>

static_assert(__is_same(int64_t, long long) && __is_same(uint64_t, unsigned long long));
static_assert(_LIBCPP_VERSION > 0);
