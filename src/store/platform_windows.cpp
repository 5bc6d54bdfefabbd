#include "store/platform.h"

#if defined(_WIN32)

#include <fcntl.h>
#include <io.h>
#include <process.h>
#include <windows.h>

#include <cerrno>
#include <cstdlib>

#include "core/paths.h"

namespace headscope::platform {
namespace {

HANDLE handle_of(std::FILE* file) {
  return reinterpret_cast<HANDLE>(_get_osfhandle(_fileno(file)));
}

std::error_code last_error() {
  return {static_cast<int>(GetLastError()), std::system_category()};
}

}  // namespace

std::FILE* open_to_read(const std::filesystem::path& path, std::error_code& error) {
  HANDLE opened = CreateFileW(path.c_str(), GENERIC_READ, FILE_SHARE_READ | FILE_SHARE_DELETE,
                              nullptr, OPEN_EXISTING, FILE_ATTRIBUTE_NORMAL, nullptr);
  if (opened == INVALID_HANDLE_VALUE) {
    error = last_error();
    return nullptr;
  }
  const int descriptor = _open_osfhandle(reinterpret_cast<intptr_t>(opened), _O_RDONLY);
  std::FILE* file = descriptor < 0 ? nullptr : _fdopen(descriptor, "rb");
  if (file != nullptr) return file;
  error.assign(errno, std::generic_category());
  if (descriptor < 0) {
    CloseHandle(opened);
  } else {
    _close(descriptor);
  }
  return nullptr;
}

FileStamp stamp_of(std::FILE* file) {
  return {.size = _filelengthi64(_fileno(file))};
}

MappedFile map(std::FILE* file, int64_t size, std::error_code& error) {
  const std::unique_ptr<void, decltype(&CloseHandle)> mapping(
      CreateFileMappingW(handle_of(file), nullptr, PAGE_READONLY, 0, 0, nullptr), CloseHandle);
  void* data = mapping ? MapViewOfFile(mapping.get(), FILE_MAP_READ, 0, 0, 0) : nullptr;
  if (data == nullptr) {
    error = last_error();
    return {};
  }
  return {{static_cast<std::byte*>(data), UnmapViewOfFile}, size};
}

std::FILE* create(const std::filesystem::path& path, bool transient) {
  return _wfopen(path.c_str(), transient ? L"w+bD" : L"w+b");
}

std::FILE* open_to_append(const std::filesystem::path& path) {
  return _wfopen(path.c_str(), L"ab");
}

bool sync(std::FILE* file) {
  return _commit(_fileno(file)) == 0;
}

void start_writing(std::FILE* /*file*/, int64_t /*offset*/, int64_t /*bytes*/) {}

bool evict(std::FILE* /*file*/, int64_t /*offset*/, int64_t /*bytes*/) {
  return true;
}

bool read_at(std::FILE* file, int64_t offset, std::span<std::byte> bytes) {
  constexpr size_t kMostAtOnce = size_t{1} << 30;
  while (!bytes.empty()) {
    OVERLAPPED place{};
    place.Offset = static_cast<DWORD>(offset);
    place.OffsetHigh = static_cast<DWORD>(offset >> 32);
    const auto wanted = static_cast<DWORD>(bytes.size() < kMostAtOnce ? bytes.size() : kMostAtOnce);
    DWORD moved = 0;
    if (!ReadFile(handle_of(file), bytes.data(), wanted, &moved, &place) || moved == 0)
      return false;
    bytes = bytes.subspan(moved);
    offset += moved;
  }
  return true;
}

bool write_at(std::FILE* file, int64_t offset, std::span<const std::byte> bytes) {
  return _fseeki64(file, offset, SEEK_SET) == 0 &&
         std::fwrite(bytes.data(), 1, bytes.size(), file) == bytes.size();
}

int64_t process_id() {
  return GetCurrentProcessId();
}

void release_freed_memory() {}

void drop_mapped_pages(const void* data, int64_t bytes) {
  // On pages that are not locked, it does just that.
  VirtualUnlock(const_cast<void*>(data), bytes);
}

bool run_program(const std::vector<std::string>& line) {
  // The words are joined by spaces, so each is quoted. No file's name holds a quote.
  std::vector<std::wstring> quoted;
  for (const std::string& word : line) {
    quoted.push_back(L'"' + path_from_utf8(word).wstring() + L'"');
  }
  std::vector<const wchar_t*> words;
  for (const std::wstring& word : quoted) {
    words.push_back(word.c_str());
  }
  words.push_back(nullptr);
  return _wspawnvp(_P_WAIT, path_from_utf8(line.front()).c_str(), words.data()) == 0;
}

std::filesystem::path user_cache() {
  const wchar_t* folder = _wgetenv(L"LOCALAPPDATA");
  return folder != nullptr ? folder : L"";
}

}  // namespace headscope::platform

#endif
