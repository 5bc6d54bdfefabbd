#pragma once

#if defined(__SSE2__) || defined(_M_X64)
#include <xmmintrin.h>
#endif

namespace headscope::cpu {

/// Sharp heads produce many denormal weights, which cost x86 cores up to a hundred cycles each.
class FlushDenormals {
#if defined(__SSE2__) || defined(_M_X64)
 public:
  FlushDenormals() {
    _mm_setcsr(saved_ | _MM_FLUSH_ZERO_ON);
  }
  ~FlushDenormals() {
    _mm_setcsr(saved_);
  }
  FlushDenormals(const FlushDenormals&) = delete;
  FlushDenormals& operator=(const FlushDenormals&) = delete;

 private:
  unsigned saved_ = _mm_getcsr();
#endif
};

}  // namespace headscope::cpu
