#include "store/file.h"

#include <cerrno>
#include <cstdlib>
#include <random>
#include <system_error>
#include <thread>
#include <utility>

#include "core/fail.h"
#include "core/numbers.h"
#include "core/paths.h"
#include "store/input_file.h"
#include "store/platform.h"

namespace headscope {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void fail_to(std::string_view action, const fs::path& path, std::error_code error) {
  fail<FileError>("cannot {} {}: {}", action, in_quotes(path), error.message());
}

[[noreturn]] void fail_to(std::string_view action, const fs::path& path) {
  const std::error_code error(errno, std::generic_category());
  fail_to(action, path, error);
}

fs::path unique_name(std::string_view prefix, std::string_view suffix) {
  std::random_device random;
  return fmt::format("{}-{:08x}{:08x}{}", prefix, random(), random(), suffix);
}

bool write_all(std::FILE* file, std::span<const std::byte> bytes) {
  return bytes.empty() || std::fwrite(bytes.data(), 1, bytes.size(), file) == bytes.size();
}

}  // namespace

MappedFile map_file(const fs::path& path) {
  return InputFile(path).map();
}

void check_output_path(const fs::path& path) {
  std::error_code ignored;
  const fs::file_status status = fs::status(path, ignored);
  if (!path.has_filename() || (fs::exists(status) && !fs::is_regular_file(status))) {
    fail("the output {} is not a file; give a file name", in_quotes(path));
  }
  if (path.has_parent_path() && !fs::is_directory(path.parent_path(), ignored)) {
    fail("the folder {} does not exist; create it first", in_quotes(path.parent_path()));
  }
}

AtomicFile::AtomicFile(fs::path path) : path_(std::move(path)) {
  check_output_path(path_);
  std::error_code error;
  if (fs::is_symlink(path_, error)) {
    fs::path target = fs::canonical(path_, error);
    if (!error) path_ = std::move(target);
  }
  temporary_ = path_.parent_path() / unique_name(".headscope", ".tmp");
  file_.reset(platform::create(temporary_, /*transient=*/false));
  if (!file_) fail_to("write", path_);
}

AtomicFile::~AtomicFile() {
  file_.reset();
  std::error_code ignored;
  fs::remove(temporary_, ignored);
}

void AtomicFile::write(std::span<const std::byte> bytes) {
  if (!write_all(file_.get(), bytes)) fail_to("write", path_);
  // A large file would otherwise fill the page cache, and fresh pages cost more than the disk does.
  constexpr int64_t kStretch = int64_t{4} << 20;
  for (size_ += std::ssize(bytes); size_ - sent_ >= kStretch; sent_ += kStretch) {
    if (std::fflush(file_.get()) != 0) fail_to("write", path_);
    platform::start_writing(file_.get(), sent_, kStretch);
    const int64_t behind = sent_ - 2 * kStretch;
    if (behind >= 0 && !platform::evict(file_.get(), behind, kStretch)) fail_to("write", path_);
  }
}

void AtomicFile::overwrite(int64_t offset, std::span<const std::byte> bytes) {
  if (std::fflush(file_.get()) != 0 || !platform::write_at(file_.get(), offset, bytes)) {
    fail_to("write", path_);
  }
}

const fs::path& AtomicFile::finish() {
  if (!file_) return temporary_;
  if (std::fflush(file_.get()) != 0 || !platform::sync(file_.get())) fail_to("write", path_);
  if (std::fclose(file_.release()) != 0) fail_to("write", path_);
  return temporary_;
}

void AtomicFile::commit() {
  finish();
  std::error_code error;
  const fs::file_status old = fs::status(path_, error);
  if (fs::exists(old)) fs::permissions(temporary_, old.permissions(), error);
  // Windows refuses while anyone has the old file open, as another writer briefly does.
  constexpr int kAttempts = 40;
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    fs::rename(temporary_, path_, error);
    if (error != std::errc::permission_denied) break;
    std::this_thread::sleep_for(std::chrono::milliseconds(25));
  }
  if (error) fail_to("replace", path_, error);
}

void append_to_file(const fs::path& path, std::string_view text) {
  const FileHandle file(platform::open_to_append(path));
  if (!file || !write_all(file.get(), std::as_bytes(std::span(text))) ||
      std::fflush(file.get()) != 0 || !platform::sync(file.get())) {
    fail_to("write", path);
  }
}

SpillFile::SpillFile(fs::path folder, bool keeps_name)
    : folder_(std::move(folder)),
      path_(fs::absolute(folder_) / unique_name(keeps_name ? "capture" : ".headscope", ".spill")),
      owner_(platform::process_id()) {
  std::error_code error;
  fs::create_directories(folder_, error);
  if (error) fail_to("create the spill folder", folder_, error);
  file_.reset(platform::create(path_, /*transient=*/!keeps_name));
  if (!file_) fail_to("spill to", folder_);
  // Unbuffered, so that a full disk shows at the write that it spoils.
  static_cast<void>(std::setvbuf(file_.get(), nullptr, _IONBF, 0));
}

SpillFile::~SpillFile() {
  file_.reset();
  if (!is_left_behind_) remove_name();  // Windows refuses while the file is open.
}

void SpillFile::remove_name() {
  is_left_behind_ = false;
  std::error_code ignored;
  if (!is_inherited()) fs::remove(path_, ignored);
}

bool SpillFile::is_inherited() const {
  return platform::process_id() != owner_;
}

int64_t SpillFile::append(std::span<const std::byte> bytes) {
  constexpr int64_t kAlignment = 8;  // For reading by memory map.
  std::unique_lock lock(mutex_);
  const int64_t offset = std::exchange(size_, size_ + round_up(std::ssize(bytes), kAlignment));
  lock.unlock();
  write(offset, bytes);
  return offset;
}

void SpillFile::write(int64_t offset, std::span<const std::byte> bytes) {
  if (is_inherited()) fail<FileError>("a forked process cannot spill into its parent's capture");
  const std::lock_guard lock(mutex_);
  if (!platform::write_at(file_.get(), offset, bytes)) {
    fail_to("spill to", folder_);
  }
}

void SpillFile::sync() {
  if (!platform::sync(file_.get())) fail_to("spill to", folder_);
}

void SpillFile::read(int64_t offset, std::span<std::byte> bytes) {
  const std::lock_guard lock(mutex_);
  if (!platform::read_at(file_.get(), offset, bytes)) {
    fail_to("read back what was spilled to", folder_);
  }
}

fs::path cache_folder() {
  const fs::path base = platform::user_cache();
  return (base.empty() ? fs::temp_directory_path() : base) / "headscope";
}

}  // namespace headscope
