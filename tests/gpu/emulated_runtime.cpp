// Stands for src/kernels/cuda/runtime.cpp. Each array is an allocation of its own, so that
// AddressSanitizer sees a kernel leave it, and starts as NaN.
#include <cstdlib>
#include <cstring>

#include "headscope/gpus.h"
#include "kernels/cuda/runtime.h"

namespace headscope {

GpuSurvey survey_gpus() {
  return {.gpus = {{"Emulated GPU", 80, 0}}};
}

std::shared_ptr<std::byte> cuda::allocate(int /*device*/, int64_t bytes) {
  return {static_cast<std::byte*>(std::memset(std::malloc(bytes), 0xFF, bytes)), std::free};
}

void cuda::copy(void* destination, const void* source, int64_t bytes) {
  std::memcpy(destination, source, bytes);
}

}  // namespace headscope
