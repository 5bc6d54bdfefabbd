#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>

#include "store/file.h"
#include "store/platform.h"

namespace headscope {

/// A file that is read in parts, for as long as it is open. Unlike a mapping, it gives an error and
/// not a signal once another program has cut it. Threads and forked processes may share it.
class InputFile {
 public:
  explicit InputFile(std::filesystem::path path);

  /// Reads all of a small file and closes it, since a process may have only so many open. It cannot
  /// be mapped afterwards.
  void hold_if_small();

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  [[nodiscard]] int64_t size() const { return stamp_.size; }

  /// The bytes that are there now, which may be newer than those of earlier reads.
  void read(int64_t offset, std::span<std::byte> bytes) const;

  /// Up to `count` bytes.
  [[nodiscard]] std::string read_text(int64_t offset, int64_t count) const;

  /// Throws FileError if its size or its time of writing has changed since it was opened.
  void check_unchanged() const;

  [[nodiscard]] MappedFile map() const;

 private:
  std::filesystem::path path_;
  FileHandle file_;
  platform::FileStamp stamp_;
  std::string held_;
};

}  // namespace headscope
