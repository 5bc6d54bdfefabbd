// Compiles the vector kernels for every instruction set, and picks one at run time.
#include "kernels/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/dispatch.cpp"
#include <hwy/foreach_target.h>  // Must come before highway.h.

#include <hwy/highway.h>

#include "kernels/cpu/attend-inl.h"
#include "kernels/cpu/measure-inl.h"

HWY_BEFORE_NAMESPACE();
namespace headscope::cpu::HWY_NAMESPACE {

const VectorKernels* target_kernels() {
  static const VectorKernels kernels{hwy::TargetName(HWY_TARGET),
                                     kTileRows,
                                     kPanelWidth,
                                     kLanes == 16,
                                     attend,
                                     measure,
                                     max_of,
                                     longest_query};
  return &kernels;
}

}  // namespace headscope::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace headscope {
namespace cpu {

HWY_EXPORT(target_kernels);

const VectorKernels& best_kernels() {
  return *HWY_DYNAMIC_DISPATCH(target_kernels)();
}

}  // namespace cpu

std::string_view cpu_instruction_set() {
  return cpu::best_kernels().name;
}

}  // namespace headscope
#endif
