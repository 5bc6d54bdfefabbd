// Stands for runtime.cpp and launch.cu in a build without CUDA.
#include "core/fail.h"
#include "headscope/gpus.h"
#include "kernels/cuda/kernel_call.h"
#include "kernels/cuda/runtime.h"

namespace headscope {
namespace {

constexpr const char* kAbsent = "this Headscope was built without CUDA";

}  // namespace

GpuSurvey survey_gpus() {
  return {.fault = kAbsent};
}

std::shared_ptr<std::byte> cuda::allocate(int /*device*/, int64_t /*bytes*/) {
  fail(kAbsent);
}

void cuda::copy(void* /*destination*/, const void* /*source*/, int64_t /*bytes*/) {
  fail(kAbsent);
}

}  // namespace headscope

const char* headscope_launch_kernels(const headscope::cuda::KernelCall* /*call*/) {
  return headscope::kAbsent;
}
