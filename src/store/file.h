#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <mutex>
#include <span>
#include <string_view>

namespace headscope {

/// A whole file, mapped for reading for as long as any copy of `data` lives. Reading a part that
/// another program has cut off kills the process, so what stays open for long uses `InputFile`.
struct MappedFile {
  std::shared_ptr<std::byte> data;
  int64_t size = 0;

  [[nodiscard]] std::string_view text() const {
    return {reinterpret_cast<const char*>(data.get()), static_cast<size_t>(size)};
  }
};

[[nodiscard]] MappedFile map_file(const std::filesystem::path& path);

/// Throws UsageError if `path` is a folder, or lies in one that does not exist.
void check_output_path(const std::filesystem::path& path);

struct FileCloser {
  void operator()(std::FILE* file) const { static_cast<void>(std::fclose(file)); }
};

using FileHandle = std::unique_ptr<std::FILE, FileCloser>;

/// A file that takes its name only once it is whole and on disk.
class AtomicFile {
 public:
  explicit AtomicFile(std::filesystem::path path);
  ~AtomicFile();
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;

  void write(std::span<const std::byte> bytes);
  void write(std::string_view text) { write(std::as_bytes(std::span(text))); }

  /// Changes what was written. Nothing can be added afterwards.
  void overwrite(int64_t offset, std::span<const std::byte> bytes);

  /// Ends the writing, and gives the temporary name under which the file can be read back.
  const std::filesystem::path& finish();
  void commit();

 private:
  std::filesystem::path path_;
  std::filesystem::path temporary_;
  FileHandle file_;
  int64_t size_ = 0;
  int64_t sent_ = 0;  ///< How much is on its way to the disk.
};

/// The text is on disk when this returns.
void append_to_file(const std::filesystem::path& path, std::string_view text);

/// Scratch space on disk, which goes away when it is closed.
class SpillFile {
 public:
  /// It also goes when the process dies, unless it is to keep its name until `remove_name`.
  explicit SpillFile(std::filesystem::path folder, bool keeps_name = false);
  ~SpillFile();
  SpillFile(const SpillFile&) = delete;
  SpillFile& operator=(const SpillFile&) = delete;

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  void remove_name();

  /// Lets the file outlive this object, unless `remove_name` is called.
  void leave_behind() { is_left_behind_ = true; }

  /// A forked process shares the file with its parent, so it may only read.
  [[nodiscard]] bool is_inherited() const;

  /// Returns the offset of the bytes.
  int64_t append(std::span<const std::byte> bytes);
  void write(int64_t offset, std::span<const std::byte> bytes);
  void read(int64_t offset, std::span<std::byte> bytes);

  /// All that was written is on disk when this returns.
  void sync();

 private:
  std::filesystem::path folder_;
  std::filesystem::path path_;
  int64_t owner_;
  std::mutex mutex_;
  FileHandle file_;
  int64_t size_ = 0;
  bool is_left_behind_ = false;
};

/// Headscope's folder in the user's cache.
[[nodiscard]] std::filesystem::path cache_folder();

}  // namespace headscope
