// What all vector kernels use.
#if defined(HEADSCOPE_VECTORS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef HEADSCOPE_VECTORS_INL_H
#undef HEADSCOPE_VECTORS_INL_H
#else
#define HEADSCOPE_VECTORS_INL_H
#endif

#include <hwy/cache_control.h>
#include <hwy/highway.h>

#include <cstdint>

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

}  // namespace headscope::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
