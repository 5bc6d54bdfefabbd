#pragma once

#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <string>
#include <system_error>
#include <vector>

#include "store/file.h"

/// The few operations that differ between POSIX and Windows.
namespace headscope::platform {

/// Null on failure. On Windows, nobody can write into the file while it is open.
[[nodiscard]] std::FILE* open_to_read(const std::filesystem::path& path, std::error_code& error);

/// The mapping outlives `file`.
[[nodiscard]] MappedFile map(std::FILE* file, int64_t size, std::error_code& error);

/// What changes when a file is written.
struct FileStamp {
  int64_t size = -1;  ///< Negative on failure.
  int64_t seconds = 0;
  int64_t nanoseconds = 0;

  bool operator==(const FileStamp&) const = default;
};

[[nodiscard]] FileStamp stamp_of(std::FILE* file);

/// Opens a new file for reading and writing. Null, with errno set, on failure.
[[nodiscard]] std::FILE* create(const std::filesystem::path& path, bool transient);
[[nodiscard]] std::FILE* open_to_append(const std::filesystem::path& path);

[[nodiscard]] bool sync(std::FILE* file);

/// Sends a part of a file to the disk without waiting; and waits for a part, and takes it out of
/// the page cache. They do nothing except on Linux.
void start_writing(std::FILE* file, int64_t offset, int64_t bytes);
[[nodiscard]] bool evict(std::FILE* file, int64_t offset, int64_t bytes);

/// For an unbuffered file. Threads may read at once, but write alone. Neither relies on the
/// position, which a forked process shares.
[[nodiscard]] bool read_at(std::FILE* file, int64_t offset, std::span<std::byte> bytes);
[[nodiscard]] bool write_at(std::FILE* file, int64_t offset, std::span<const std::byte> bytes);

[[nodiscard]] int64_t process_id();

/// Hands freed heap pages back to the system, where the allocator would sit on them.
void release_freed_memory();

/// Takes part of a mapped file out of the process's memory, until it is read again.
void drop_mapped_pages(const void* data, int64_t bytes);

/// Finds the first word on the PATH and runs it, with no shell. Returns whether it succeeded.
[[nodiscard]] bool run_program(const std::vector<std::string>& line);

/// Empty if the environment does not say.
[[nodiscard]] std::filesystem::path user_cache();

}  // namespace headscope::platform
