// Compiles the volume kernels for every instruction set, and picks one at run time.
#include "kernels/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/volume/dispatch.cpp"
#include <hwy/foreach_target.h>  // Must come before highway.h.

#include <hwy/highway.h>

#include "kernels/volume/attend-inl.h"
#include "kernels/volume/dense-inl.h"

HWY_BEFORE_NAMESPACE();
namespace headscope::volume::HWY_NAMESPACE {

const Kernels* volume_kernels() {
  static const Kernels kernels{kProductWidth, kProductDepth, attend, transpose,
                               multiply,      normalize,     gate};
  return &kernels;
}

}  // namespace headscope::volume::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace headscope::volume {

HWY_EXPORT(volume_kernels);

const Kernels& best_kernels() {
  return *HWY_DYNAMIC_DISPATCH(volume_kernels)();
}

}  // namespace headscope::volume
#endif
