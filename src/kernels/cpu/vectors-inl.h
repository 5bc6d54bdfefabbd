// The vector type of the instruction set being compiled, and the helpers that the cpu engine,
// neighborhood attention and the dense kernels share. A *lane* is one float of a vector: there are
// 4 with NEON, 8 with AVX2 and 16 with AVX-512.
#if defined(HEADSCOPE_VECTORS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef HEADSCOPE_VECTORS_INL_H
#undef HEADSCOPE_VECTORS_INL_H
#else
#define HEADSCOPE_VECTORS_INL_H
#endif

#include <hwy/cache_control.h>
#include <hwy/highway.h>

#include <cstdint>
#include <type_traits>

HWY_BEFORE_NAMESPACE();
namespace headscope::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;
using Vec = hn::Vec<Floats>;
inline constexpr Floats kFloats;
inline constexpr int64_t kLanes = hn::MaxLanes(kFloats);
inline constexpr bool kHasManyRegisters = kLanes == 16 || HWY_ARCH_ARM_A64;

HWY_INLINE Vec splat(float value) {
  return hn::Set(kFloats, value);
}

HWY_INLINE Vec zero() {
  return hn::Zero(kFloats);
}

/// Keeps GCC from folding a load into each of its uses, which would repeat it.
HWY_INLINE Vec in_register(Vec value) {
#if HWY_ARCH_X86 && HWY_COMPILER_GCC && HWY_TARGET <= HWY_AVX2
  asm("" : "+v"(value.raw));
#endif
  return value;
}

/// 2^x for x from -127 to 127, to a relative 2e-7.
HWY_INLINE Vec exp2(Vec x) {
  // The addition rounds x to a whole number and leaves it, with the exponent bias, in the low bits.
  const Vec shifter = splat(0x1.8p23F + 127.0F);
  const Vec shifted = hn::Add(x, shifter);
  const Vec fraction = hn::Sub(x, hn::Sub(shifted, shifter));
  const hn::RebindToUnsigned<Floats> bits;
  const Vec whole_power = hn::BitCast(kFloats, hn::ShiftLeft<23>(hn::BitCast(bits, shifted)));

  Vec power = splat(0.00132647272F);
  power = hn::MulAdd(power, fraction, splat(0.00967151281F));
  power = hn::MulAdd(power, fraction, splat(0.0555073374F));
  power = hn::MulAdd(power, fraction, splat(0.240222421F));
  power = hn::MulAdd(power, fraction, splat(0.693146978F));
  power = hn::MulAdd(power, fraction, splat(1.0F));
  return hn::Mul(power, whole_power);
}

/// Raises an exponent to where exp2 gives exactly 0, and keeps a NaN.
HWY_INLINE Vec floored(Vec exponent) {
  return hn::IfThenElse(hn::Lt(exponent, splat(-127.0F)), splat(-127.0F), exponent);
}

/// Calls `run` with a count from 1 to `Most` as a constant.
template <int Most, typename Run>
HWY_INLINE void with_constant(int64_t count, Run run) {
  if constexpr (Most > 1) {
    if (count < Most) return with_constant<Most - 1>(count, run);
  }
  run(std::integral_constant<int, Most>());
}

}  // namespace headscope::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
