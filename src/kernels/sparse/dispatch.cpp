// Compiles sparse attention's vector kernels for every instruction set, and picks one at run time.
#include "kernels/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/sparse/dispatch.cpp"
#include <hwy/foreach_target.h>  // Must come before highway.h.

#include <hwy/highway.h>

#include "kernels/sparse/votes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace headscope::sparse::HWY_NAMESPACE {

const Kernels* target_kernels() {
  static const Kernels kernels{kTileRows, kPanelWidth, project,          combine,   score_variance,
                               vote,      attend,      exponentiate_all, sum_block, add_rows};
  return &kernels;
}

}  // namespace headscope::sparse::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace headscope::sparse {

HWY_EXPORT(target_kernels);

const Kernels& best_kernels() {
  return *HWY_DYNAMIC_DISPATCH(target_kernels)();
}

}  // namespace headscope::sparse
#endif
