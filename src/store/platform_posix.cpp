#include "store/platform.h"

#if !defined(_WIN32)

#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>

#if defined(__GLIBC__)
#include <malloc.h>
#endif

extern char** environ;

namespace headscope::platform {

std::FILE* open_to_read(const std::filesystem::path& path, std::error_code& error) {
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  std::FILE* file = descriptor < 0 ? nullptr : fdopen(descriptor, "rb");
  if (file == nullptr) error.assign(errno, std::generic_category());
  if (file == nullptr && descriptor >= 0) close(descriptor);
  return file;
}

FileStamp stamp_of(std::FILE* file) {
  struct stat status {};
  if (fstat(fileno(file), &status) != 0) return {};
#if defined(__APPLE__)
  return {status.st_size, status.st_mtimespec.tv_sec, status.st_mtimespec.tv_nsec};
#else
  return {status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec};
#endif
}

MappedFile map(std::FILE* file, int64_t size, std::error_code& error) {
  void* data = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, fileno(file), 0);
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

std::FILE* open_to_append(const std::filesystem::path& path) {
  return std::fopen(path.c_str(), "ab");
}

bool sync(std::FILE* file) {
  return fsync(fileno(file)) == 0 || errno == EINVAL;  // Some file systems have nothing to sync.
}

#if defined(__linux__)

void start_writing(std::FILE* file, int64_t offset, int64_t bytes) {
  sync_file_range(fileno(file), offset, bytes, SYNC_FILE_RANGE_WRITE);
}

bool evict(std::FILE* file, int64_t offset, int64_t bytes) {
  const int flags =
      SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE | SYNC_FILE_RANGE_WAIT_AFTER;
  // Waiting takes a failed write's error away from the later fsync.
  if (sync_file_range(fileno(file), offset, bytes, flags) != 0) {
    return errno != EIO && errno != ENOSPC && errno != EDQUOT;
  }
  posix_fadvise(fileno(file), offset, bytes, POSIX_FADV_DONTNEED);
  return true;
}

#else

void start_writing(std::FILE* /*file*/, int64_t /*offset*/, int64_t /*bytes*/) {}

bool evict(std::FILE* /*file*/, int64_t /*offset*/, int64_t /*bytes*/) {
  return true;
}

#endif

namespace {

/// One call may move only a part.
template <typename Byte, typename Move>
bool move_all(std::FILE* file, int64_t offset, std::span<Byte> bytes, Move move) {
  while (!bytes.empty()) {
    const ssize_t moved = move(fileno(file), bytes.data(), bytes.size(), offset);
    if (moved < 0 && errno == EINTR) continue;
    if (moved <= 0) return false;
    bytes = bytes.subspan(moved);
    offset += moved;
  }
  return true;
}

}  // namespace

bool read_at(std::FILE* file, int64_t offset, std::span<std::byte> bytes) {
  return move_all(file, offset, bytes, pread);
}

bool write_at(std::FILE* file, int64_t offset, std::span<const std::byte> bytes) {
  return move_all(file, offset, bytes, pwrite);
}

int64_t process_id() {
  return getpid();
}

void release_freed_memory() {
#if defined(__GLIBC__)
  malloc_trim(0);
#endif
}

void drop_mapped_pages(const void* data, int64_t bytes) {
  const auto address = reinterpret_cast<uintptr_t>(data);
  const uintptr_t into_page = address % static_cast<uintptr_t>(sysconf(_SC_PAGESIZE));
  madvise(reinterpret_cast<void*>(address - into_page), bytes + into_page, MADV_DONTNEED);
}

bool run_program(const std::vector<std::string>& line) {
  std::vector<char*> words;
  for (const std::string& word : line) {
    words.push_back(const_cast<char*>(word.c_str()));
  }
  words.push_back(nullptr);
  pid_t child = 0;
  if (posix_spawnp(&child, words[0], nullptr, nullptr, words.data(), environ) != 0) return false;
  int status = 0;
  while (waitpid(child, &status, 0) < 0) {
    if (errno != EINTR) return false;
  }
  return WIFEXITED(status) && WEXITSTATUS(status) == 0;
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
