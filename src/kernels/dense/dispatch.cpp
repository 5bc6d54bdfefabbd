// Compiles the decoder's dense kernels for every instruction set, and picks one at run time.
#include "kernels/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/dense/dispatch.cpp"
#include <hwy/foreach_target.h>  // Must come before highway.h.

#include <hwy/highway.h>

#include "kernels/cpu/transpose-inl.h"
#include "kernels/dense/dense-inl.h"

HWY_BEFORE_NAMESPACE();
namespace headscope::dense::HWY_NAMESPACE {

const Kernels* target_kernels() {
  static const Kernels kernels{kProductWidth, kProductDepth, multiply, transpose, normalize, gate};
  return &kernels;
}

}  // namespace headscope::dense::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace headscope::dense {

HWY_EXPORT(target_kernels);

const Kernels& best_kernels() {
  return *HWY_DYNAMIC_DISPATCH(target_kernels)();
}

}  // namespace headscope::dense
#endif
