// Compiles neighborhood attention for every instruction set, and picks one at run time.
#include "kernels/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/neighborhood/dispatch.cpp"
#include <hwy/foreach_target.h>  // Must come before highway.h.

#include <hwy/highway.h>

#include "kernels/neighborhood/attend-inl.h"

HWY_BEFORE_NAMESPACE();
namespace headscope::neighborhood::HWY_NAMESPACE {

const Kernels* target_kernels() {
  static const Kernels kernels{attend, transpose};
  return &kernels;
}

}  // namespace headscope::neighborhood::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace headscope::neighborhood {

HWY_EXPORT(target_kernels);

const Kernels& best_kernels() {
  return *HWY_DYNAMIC_DISPATCH(target_kernels)();
}

}  // namespace headscope::neighborhood
#endif
