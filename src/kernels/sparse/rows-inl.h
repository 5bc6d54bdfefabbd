// Dot products and weighted sums of rows of tokens, from which grouping.cpp finds a group's axis.
#if defined(HEADSCOPE_SPARSE_ROWS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef HEADSCOPE_SPARSE_ROWS_INL_H
#undef HEADSCOPE_SPARSE_ROWS_INL_H
#else
#define HEADSCOPE_SPARSE_ROWS_INL_H
#endif

#include "kernels/cpu/vectors-inl.h"
#include "kernels/sparse/kernels.h"

HWY_BEFORE_NAMESPACE();
namespace headscope::sparse::HWY_NAMESPACE {

using namespace cpu::HWY_NAMESPACE;  // NOLINT(google-build-using-namespace)

inline void project(Rows tokens, std::span<const int> which, const float* axis, float* along) {
  constexpr int64_t kTogether = 4;  // Their sums are independent, and so overlap in time.
  const int64_t count = std::ssize(which);
  for (int64_t first = 0; first < count; first += kTogether) {
    const float* rows[kTogether];
    Vec sums[kTogether];
    for (int64_t i = 0; i < kTogether; ++i) {
      rows[i] = tokens[which[std::min(first + i, count - 1)]];
      sums[i] = zero();
    }
    for (int64_t channel = 0; channel < tokens.stride; channel += kLanes) {
      const Vec direction = hn::LoadU(kFloats, axis + channel);
      for (int64_t i = 0; i < kTogether; ++i) {
        sums[i] = hn::MulAdd(hn::Load(kFloats, rows[i] + channel), direction, sums[i]);
      }
    }
    for (int64_t i = 0; i < kTogether; ++i) {
      along[std::min(first + i, count - 1)] = hn::GetLane(hn::SumOfLanes(kFloats, sums[i]));
    }
  }
}

template <int Vectors>
HWY_INLINE void combine_strip(Rows strip, std::span<const int> which, const float* weights,
                              float* sum) {
  Vec sums[Vectors];
  for (Vec& one : sums) {
    one = zero();
  }
  for (size_t i = 0; i < which.size(); ++i) {
    const float* row = strip[which[i]];
    for (int part = 0; part < Vectors; ++part) {
      sums[part] =
          hn::MulAdd(splat(weights[i]), hn::Load(kFloats, row + part * kLanes), sums[part]);
    }
  }
  for (int part = 0; part < Vectors; ++part) {
    hn::StoreU(sums[part], kFloats, sum + part * kLanes);
  }
}

inline void combine(Rows tokens, std::span<const int> which, const float* weights, float* sum) {
  constexpr int kMostVectors = 8;
  for (int64_t first = 0; first < tokens.stride; first += kMostVectors * kLanes) {
    with_constant<kMostVectors>((tokens.stride - first) / kLanes, [&](auto vectors) HWY_ATTR {
      combine_strip<vectors>({tokens.data + first, tokens.stride}, which, weights, sum + first);
    });
  }
}

inline void add_rows(int64_t size, const float* source, float factor, const float* other,
                     float* target) {
  for (int64_t i = 0; i < size; i += kLanes) {
    const Vec term =
        hn::MulAdd(splat(factor), hn::LoadU(kFloats, other + i), hn::LoadU(kFloats, source + i));
    hn::StoreU(hn::Add(hn::LoadU(kFloats, target + i), term), kFloats, target + i);
  }
}

}  // namespace headscope::sparse::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
