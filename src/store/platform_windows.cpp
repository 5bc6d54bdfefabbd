#include "store/platform.h"

#if defined(_WIN32)

#include <io.h>
#include <process.h>
#include <windows.h>

#include <cstdlib>

#include "core/paths.h"

namespace headscope::platform {

MappedFile map(const std::filesystem::path& path, std::error_code& error) {
  const auto failed = [&error] {
    error.assign(static_cast<int>(GetLastError()), std::system_category());
    return MappedFile{};
  };
  using Handle = std::unique_ptr<void, decltype(&CloseHandle)>;
  HANDLE opened = CreateFileW(path.c_str(), GENERIC_READ, FILE_SHARE_READ | FILE_SHARE_DELETE,
                              nullptr, OPEN_EXISTING, FILE_ATTRIBUTE_NORMAL, nullptr);
  if (opened == INVALID_HANDLE_VALUE) return failed();
  const Handle file(opened, CloseHandle);
  LARGE_INTEGER size;
  if (!GetFileSizeEx(opened, &size)) return failed();
  if (size.QuadPart == 0) return {};
  const Handle mapping(CreateFileMappingW(opened, nullptr, PAGE_READONLY, 0, 0, nullptr),
                       CloseHandle);
  if (!mapping) return failed();
  void* data = MapViewOfFile(mapping.get(), FILE_MAP_READ, 0, 0, 0);
  if (data == nullptr) return failed();
  return {{static_cast<std::byte*>(data), UnmapViewOfFile}, size.QuadPart};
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

bool read_at(std::FILE* file, int64_t offset, std::span<std::byte> bytes) {
  return _fseeki64(file, offset, SEEK_SET) == 0 &&
         std::fread(bytes.data(), 1, bytes.size(), file) == bytes.size();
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
