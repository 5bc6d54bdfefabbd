// Transposes a matrix, four rows by four columns at a time in 128-bit vectors. Neighborhood
// attention packs its keys with it, and the dense kernels their weights.
#if defined(HEADSCOPE_TRANSPOSE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef HEADSCOPE_TRANSPOSE_INL_H
#undef HEADSCOPE_TRANSPOSE_INL_H
#else
#define HEADSCOPE_TRANSPOSE_INL_H
#endif

#include "kernels/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace headscope::cpu::HWY_NAMESPACE {

inline void transpose(const float* from, int64_t from_stride, int64_t rows, int64_t columns,
                      float* to, int64_t to_stride) {
  int64_t row = 0;
#if HWY_TARGET != HWY_SCALAR
  const hn::Full128<float> four;
  const int64_t whole_rows = columns % 4 == 0 ? rows / 4 * 4 : 0;
  for (int64_t column = 0; column < columns; column += 4) {
    for (row = 0; row < whole_rows; row += 4) {
      const auto line = [&](int i) HWY_ATTR {
        return hn::LoadU(four, from + (row + i) * from_stride + column);
      };
      const auto even_low = hn::InterleaveLower(four, line(0), line(2));
      const auto even_high = hn::InterleaveUpper(four, line(0), line(2));
      const auto odd_low = hn::InterleaveLower(four, line(1), line(3));
      const auto odd_high = hn::InterleaveUpper(four, line(1), line(3));
      float* out = to + column * to_stride + row;
      hn::StoreU(hn::InterleaveLower(four, even_low, odd_low), four, out);
      hn::StoreU(hn::InterleaveUpper(four, even_low, odd_low), four, out + to_stride);
      hn::StoreU(hn::InterleaveLower(four, even_high, odd_high), four, out + 2 * to_stride);
      hn::StoreU(hn::InterleaveUpper(four, even_high, odd_high), four, out + 3 * to_stride);
    }
  }
#endif
  for (; row < rows; ++row) {
    for (int64_t column = 0; column < columns; ++column) {
      to[column * to_stride + row] = from[row * from_stride + column];
    }
  }
}

}  // namespace headscope::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
