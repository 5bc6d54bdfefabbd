// Compiles sparse attention's vector kernels for every instruction set, and picks one at run time.
#include "kernels/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/sparse/dispatch.cpp"
#include <hwy/foreach_target.h>  // Must come before highway.h.

#include <hwy/highway.h>

#include "kernels/sparse/votes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace headscope::sparse::HWY_NAMESPACE {

template <typename Products>
const Kernels* kernels_with() {
  static const Kernels kernels{.tile_rows = Products::kRows,
                               .panel_width = kPanelWidth,
                               .project = project,
                               .combine = combine,
                               .score_variance = score_variance<Products>,
                               .vote = vote<Products>,
                               .attend = attend<Products>,
                               .exponentiate_all = exponentiate_all<Products>,
                               .sum_block = sum_block<Products>,
                               .add_rows = add_rows};
  return &kernels;
}

const Kernels* target_kernels(cpu::PairUnit unit) {
#if HEADSCOPE_HAS_PAIR_UNITS && HWY_TARGET <= HWY_AVX3
  if (unit == cpu::PairUnit::kAmx) return kernels_with<InPairs<AmxUnit>>();
  if (unit == cpu::PairUnit::kAvx512) return kernels_with<InPairs<VectorUnit<Avx512Dot>>>();
#endif
  if (unit == cpu::PairUnit::kNone) return kernels_with<InFloats>();
  return kernels_with<InPairs<VectorUnit<EmulatedDot>>>();
}

}  // namespace headscope::sparse::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace headscope::sparse {

HWY_EXPORT(target_kernels);

const Kernels& best_kernels(cpu::PairUnit unit) {
  return *HWY_DYNAMIC_DISPATCH(target_kernels)(unit);
}

}  // namespace headscope::sparse
#endif
