#include "kernels/cuda/runtime.h"

#include <cuda_runtime_api.h>

#include <new>

#include "core/fail.h"
#include "headscope/gpus.h"

namespace headscope {
namespace {

void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  static_cast<void>(cudaGetLastError());  // Or the next launch would report it.
  if (status == cudaErrorMemoryAllocation) throw std::bad_alloc();
  fail<Error>("CUDA failed: {}", cudaGetErrorString(status));
}

std::string cuda_version_text(int version) {
  return fmt::format("{}.{}", version / 1000, version % 1000 / 10);
}

}  // namespace

GpuSurvey survey_gpus() {
  GpuSurvey survey{.built_with = cuda_version_text(CUDART_VERSION)};
  int driver = 0;
  int count = 0;
  if (cudaDriverGetVersion(&driver) != cudaSuccess || driver == 0) {
    survey.fault = "there is no NVIDIA driver";
  } else if (const cudaError_t status = cudaGetDeviceCount(&count); status != cudaSuccess) {
    survey.fault = cudaGetErrorString(status);
    count = 0;
  }
  static_cast<void>(cudaGetLastError());
  if (driver != 0) survey.driver = cuda_version_text(driver);
  for (int device = 0; device < count; ++device) {
    cudaDeviceProp properties{};
    check(cudaGetDeviceProperties(&properties, device));
    survey.gpus.push_back({properties.name, 10 * properties.major + properties.minor,
                           static_cast<int64_t>(properties.totalGlobalMem)});
  }
  return survey;
}

std::shared_ptr<std::byte> cuda::allocate(int device, int64_t bytes) {
  void* memory = nullptr;
  check(cudaSetDevice(device));
  check(cudaMalloc(&memory, bytes));
  return {static_cast<std::byte*>(memory), [](std::byte* owned) { cudaFree(owned); }};
}

void cuda::copy(void* destination, const void* source, int64_t bytes) {
  check(cudaMemcpy(destination, source, bytes, cudaMemcpyDefault));
}

}  // namespace headscope
