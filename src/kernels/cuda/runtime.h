// What Headscope needs of the CUDA runtime besides launches. A build without CUDA has absent.cpp.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace headscope::cuda {

/// Also makes it the thread's device. Throws std::bad_alloc if the device is full.
[[nodiscard]] std::shared_ptr<std::byte> allocate(int device, int64_t bytes);

/// In either direction. Waits for the default stream, and throws if a kernel on it has failed.
void copy(void* destination, const void* source, int64_t bytes);

}  // namespace headscope::cuda
