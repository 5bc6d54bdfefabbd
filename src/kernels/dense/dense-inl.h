// The decoder's work on each token alone: the linear layers' product, the RMS norm and the SwiGLU
// gate.
//
// The weights outgrow every cache, so decoder/linear.cpp cuts them into *panels* that fit L1: 2 or
// 4 vectors of outputs, by 128 or 256 inputs. `multiply` takes all tokens past one panel, six at a
// time. Their sums stay in registers, so each vector of weights is loaded once for six
// multiply-adds. Meanwhile the next panel is prefetched.
#if defined(HEADSCOPE_DENSE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef HEADSCOPE_DENSE_INL_H
#undef HEADSCOPE_DENSE_INL_H
#else
#define HEADSCOPE_DENSE_INL_H
#endif

#include <algorithm>
#include <cmath>
#include <numbers>

#include "core/numbers.h"
#include "kernels/cpu/prefetch.h"
#include "kernels/cpu/vectors-inl.h"
#include "kernels/dense/kernels.h"

HWY_BEFORE_NAMESPACE();
namespace headscope::dense::HWY_NAMESPACE {

using namespace cpu::HWY_NAMESPACE;

// Six tokens against a panel of weights that stays in L1.
inline constexpr int kProductTokens = 6;
inline constexpr int kProductVectors = kHasManyRegisters ? 4 : 2;
inline constexpr int64_t kProductWidth = kProductVectors * kLanes;
inline constexpr int64_t kProductDepth = kProductWidth > 16 ? 128 : 256;

template <int Tokens>
HWY_NOINLINE void multiply_tokens(const PanelProduct& product, int64_t first) {
  const Rows inputs = product.inputs.from(first);
  const Rows outputs = product.outputs.from(first);
  Vec sums[Tokens][kProductVectors];
  HWY_UNROLL(8)
  for (int part = 0; part < kProductVectors; ++part) {
    const Vec bias =
        product.bias == nullptr ? zero() : hn::Load(kFloats, product.bias + part * kLanes);
    HWY_UNROLL(8)
    for (auto& token : sums) {
      token[part] = bias;
    }
  }
  const float* weights = product.weights;
  HWY_UNROLL(2)
  for (int64_t i = 0; i < product.depth; ++i, weights += kProductWidth) {
    Vec column[kProductVectors];
    HWY_UNROLL(8)
    for (int part = 0; part < kProductVectors; ++part) {
      column[part] = in_register(hn::Load(kFloats, weights + part * kLanes));
    }
    HWY_UNROLL(8)
    for (int token = 0; token < Tokens; ++token) {
      const Vec input = splat(inputs[token][i]);
      HWY_UNROLL(8)
      for (int part = 0; part < kProductVectors; ++part) {
        sums[token][part] = hn::MulAdd(input, column[part], sums[token][part]);
      }
    }
  }
  const bool accumulates = product.accumulates;
  HWY_UNROLL(8)
  for (int token = 0; token < Tokens; ++token) {
    HWY_UNROLL(8)
    for (int part = 0; part < kProductVectors; ++part) {
      float* out = outputs[token] + part * kLanes;
      const Vec sum = sums[token][part];
      hn::Store(accumulates ? hn::Add(sum, hn::Load(kFloats, out)) : sum, kFloats, out);
    }
  }
}

void multiply(const PanelProduct& product) {
  // The weights outgrow every cache, so the next panel is asked for a little at a time.
  constexpr int64_t kLine = 16;
  const int64_t panel = product.depth * kProductWidth;
  const int64_t share = round_up(ceil_div(panel, ceil_div(product.tokens, kProductTokens)), kLine);
  int64_t asked = 0;
  for (int64_t first = 0; first < product.tokens; first += kProductTokens) {
    for (const int64_t end = std::min(asked + share, panel); asked < end; asked += kLine) {
      cpu::prefetch_to_l2(product.weights + panel + asked);
    }
    with_constant<kProductTokens>(product.tokens - first, [&](auto count) {
      multiply_tokens<decltype(count)::value>(product, first);
    });
  }
}

void normalize(const float* in, const float* gain, const float* shift, int64_t count, float* out) {
  constexpr float kEpsilon = 1e-6F;
  const int64_t whole = count / kLanes * kLanes;
  Vec squares = zero();
  for (int64_t i = 0; i < whole; i += kLanes) {
    const Vec value = hn::LoadU(kFloats, in + i);
    squares = hn::MulAdd(value, value, squares);
  }
  float sum = hn::GetLane(hn::SumOfLanes(kFloats, squares));
  for (int64_t i = whole; i < count; ++i) {
    sum += in[i] * in[i];
  }
  const float factor = 1 / std::sqrt(sum / static_cast<float>(count) + kEpsilon);
  for (int64_t i = 0; i < whole; i += kLanes) {
    const Vec normal = hn::Mul(hn::LoadU(kFloats, in + i), splat(factor));
    const Vec added = shift == nullptr ? zero() : hn::LoadU(kFloats, shift + i);
    hn::StoreU(hn::MulAdd(normal, hn::LoadU(kFloats, gain + i), added), kFloats, out + i);
  }
  for (int64_t i = whole; i < count; ++i) {
    out[i] = in[i] * factor * gain[i] + (shift == nullptr ? 0 : shift[i]);
  }
}

void gate(float* gates, const float* up, int64_t count) {
  for (int64_t i = 0; i < count; i += kLanes) {
    const Vec x = hn::Load(kFloats, gates + i);
    const Vec small = exp2(floored(hn::Mul(hn::Abs(x), splat(-std::numbers::log2e_v<float>))));
    const Vec numerator = hn::IfThenElse(hn::Lt(x, zero()), hn::Mul(x, small), x);
    const Vec silu = hn::Div(numerator, hn::Add(splat(1), small));
    hn::Store(hn::Mul(silu, hn::Load(kFloats, up + i)), kFloats, gates + i);
  }
}

}  // namespace headscope::dense::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
