#include "core/pages.h"

#include <new>

#if defined(_WIN32)
#include <windows.h>
#else
#include <sys/mman.h>
#endif

namespace headscope {
namespace {

#if defined(_WIN32)

void* allocate_pages(int64_t bytes) {
  void* memory = VirtualAlloc(nullptr, bytes, MEM_COMMIT | MEM_RESERVE, PAGE_READWRITE);
  if (memory == nullptr) throw std::bad_alloc();
  return memory;
}

void free_pages(void* memory, int64_t /*bytes*/) {
  VirtualFree(memory, 0, MEM_RELEASE);
}

#else

void* allocate_pages(int64_t bytes) {
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) throw std::bad_alloc();
#if defined(MADV_HUGEPAGE)
  madvise(memory, bytes, MADV_HUGEPAGE);
#endif
  return memory;
}

void free_pages(void* memory, int64_t bytes) {
  munmap(memory, bytes);
}

#endif

}  // namespace

Tensor paged_zeros(DType dtype, const Shape& shape) {
  const int64_t bytes = element_count(shape) * size_of(dtype);
  const auto release = [bytes](std::byte* memory) { free_pages(memory, bytes); };
  return {dtype, shape, {static_cast<std::byte*>(allocate_pages(bytes)), release}};
}

}  // namespace headscope
