#include "store/platform.h"

#if !defined(_WIN32)

#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>

#if defined(__GLIBC__)
#include <malloc.h>
#endif

namespace headscope::platform {

MappedFile map(const std::filesystem::path& path, std::error_code& error) {
  const FileHandle file(std::fopen(path.c_str(), "rb"));
  struct stat status {};
  if (!file || fstat(fileno(file.get()), &status) != 0) {
    error.assign(errno, std::generic_category());
    return {};
  }
  const int64_t size = status.st_size;
  if (size == 0) return {};
  void* data = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, fileno(file.get()), 0);
  if (data == MAP_FAILED) {
    error.assign(errno, std::generic_category());
    return {};
  }
  return {{static_cast<std::byte*>(data), [size](std::byte* begin) { munmap(begin, size); }}, size};
}

std::FILE* create(const std::filesystem::path& path, bool transient) {
  std::FILE* file = std::fopen(path.c_str(), "w+bx");
  if (file != nullptr && transient) unlink(path.c_str());
  return file;
}

bool sync(std::FILE* file) {
  return fsync(fileno(file)) == 0 || errno == EINVAL;  // Some file systems have nothing to sync.
}

bool seek(std::FILE* file, int64_t offset) {
  return fseeko(file, offset, SEEK_SET) == 0;
}

void release_freed_memory() {
#if defined(__GLIBC__)
  malloc_trim(0);
#endif
}

std::filesystem::path user_cache() {
  const char* cache = std::getenv("XDG_CACHE_HOME");
  if (cache != nullptr && *cache != '\0') return cache;
  const char* home = std::getenv("HOME");
  if (home == nullptr) return {};
#if defined(__APPLE__)
  return std::filesystem::path(home) / "Library" / "Caches";
#else
  return std::filesystem::path(home) / ".cache";
#endif
}

}  // namespace headscope::platform

#endif
