#include "store/input_file.h"

#include <algorithm>
#include <cerrno>

#include "core/fail.h"
#include "core/paths.h"

namespace headscope {
namespace {

[[noreturn]] void fail_to_read(const std::filesystem::path& path, std::error_code error) {
  fail<FileError>("cannot read {}: {}", in_quotes(path), error.message());
}

void check_is_file(const std::filesystem::path& path) {
  std::error_code error;
  const std::filesystem::file_status status = std::filesystem::status(path, error);
  if (status.type() == std::filesystem::file_type::not_found) {
    fail<FileError>("there is no file {}; check the path", in_quotes(path));
  }
  if (error) fail_to_read(path, error);
  if (!std::filesystem::is_regular_file(status)) {
    fail<FileError>("{} is {}; name a file", in_quotes(path),
                    std::filesystem::is_directory(status) ? "a folder" : "a pipe or device");
  }
}

}  // namespace

InputFile::InputFile(std::filesystem::path path) : path_(std::move(path)) {
  check_is_file(path_);
  std::error_code error;
  file_.reset(platform::open_to_read(path_, error));
  if (!file_) fail_to_read(path_, error);
  stamp_ = platform::stamp_of(file_.get());
  if (stamp_.size < 0) fail_to_read(path_, {errno, std::generic_category()});
}

void InputFile::hold_if_small() {
  constexpr int64_t kSmall = 1'000'000;
  if (size() > kSmall) return;
  held_ = read_text(0, size());
  check_unchanged();
  file_.reset();
}

void InputFile::read(int64_t offset, std::span<std::byte> bytes) const {
  if (!file_) {
    std::ranges::copy(std::as_bytes(std::span(held_)).subspan(offset, bytes.size()), bytes.begin());
    return;
  }
  errno = EIO;  // Reading past the end sets none.
  if (platform::read_at(file_.get(), offset, bytes)) return;
  const std::error_code error(errno, std::generic_category());
  check_unchanged();
  fail_to_read(path_, error);
}

std::string InputFile::read_text(int64_t offset, int64_t count) const {
  std::string text(std::clamp<int64_t>(size() - offset, 0, count), '\0');
  read(offset, std::as_writable_bytes(std::span(text)));
  return text;
}

void InputFile::check_unchanged() const {
  if (!file_ || platform::stamp_of(file_.get()) == stamp_) return;
  fail<FileError>("{} was overwritten or cut after it was opened; load it again", in_quotes(path_));
}

MappedFile InputFile::map() const {
  if (size() == 0) return {};
  std::error_code error;
  MappedFile mapped = platform::map(file_.get(), size(), error);
  if (error) fail_to_read(path_, error);
  return mapped;
}

}  // namespace headscope
