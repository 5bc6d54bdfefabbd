#pragma once

#include <hwy/cache_control.h>

namespace headscope::cpu {

/// For data that is needed later than L1 would keep it.
HWY_INLINE void prefetch_to_l2(const void* address) {
#if HWY_COMPILER_GCC
  __builtin_prefetch(address, 0, 2);
#else
  hwy::Prefetch(static_cast<const char*>(address));
#endif
}

}  // namespace headscope::cpu
