// Reads PNG and JPEG files, and folders of them.
#include <algorithm>
#include <cctype>
#include <climits>
#include <memory>

#include "core/fail.h"
#include "core/numbers.h"
#include "core/paths.h"
#include "headscope/clip.h"
#include "images/frames.h"
#include "images/stb.h"
#include "store/file.h"
#include "store/limits.h"

namespace headscope {
namespace {

namespace fs = std::filesystem;

Tensor read_image(const fs::path& path) {
  return decode_image(map_file(path).text(), in_quotes(path));
}

/// A name with its numbers padded, so that plain order is natural order.
std::string sort_key(const fs::path& path) {
  constexpr size_t kDigits = 20;
  const std::string name = normalize_typed(utf8(path.filename()));
  std::string key;
  for (size_t begin = 0; begin < name.size();) {
    const size_t end = std::min(name.find_first_not_of("0123456789", begin), name.size());
    const size_t digits = end - begin;
    if (digits > 0) key.append(kDigits - std::min(digits, kDigits), '0');
    key.append(name, begin, digits + 1);
    begin = end + 1;
  }
  return key;
}

std::vector<fs::path> list_images(const fs::path& folder) {
  const std::array<std::string, 3> extensions = {".png", ".jpg", ".jpeg"};
  std::vector<std::pair<std::string, fs::path>> found;
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
    const fs::path& path = entry.path();
    const bool hidden = utf8(path.filename()).starts_with('.');
    if (!hidden && contains(extensions, extension_of(path))) {
      found.emplace_back(sort_key(path), path);
    }
  }
  if (error) fail<FileError>("cannot read {}: {}", in_quotes(folder), error.message());
  if (found.empty()) fail("the folder {} holds no PNG or JPEG files", in_quotes(folder));
  std::sort(found.begin(), found.end());
  std::vector<fs::path> paths;
  for (const auto& [key, path] : found) {
    paths.push_back(path);
  }
  return paths;
}

}  // namespace

Tensor decode_image(std::string_view file, const std::string& name) {
  const auto* bytes = reinterpret_cast<const stbi_uc*>(file.data());
  const int size = static_cast<int>(std::min<size_t>(file.size(), INT_MAX));
  int width = 0;
  int height = 0;
  int channels = 0;
  if (size == 0 || stbi_info_from_memory(bytes, size, &width, &height, &channels) == 0) {
    fail<FileError>("{} is not a PNG or JPEG image; for a video, give a folder of its frames",
                    name);
  }
  if (int64_t{width} * height > limits::kImagePixels) {
    fail<FileError>("{} has {} x {} pixels, over the limit of {} million; scale it down", name,
                    width, height, limits::kImagePixels / 1'000'000);
  }
  // Always with alpha: the channel count that stb reports leaves out a transparent colour.
  constexpr int kChannels = 4;
  const std::unique_ptr<stbi_us, decltype(&stbi_image_free)> pixels(
      stbi_load_16_from_memory(bytes, size, &width, &height, &channels, kChannels),
      &stbi_image_free);
  if (!pixels) {
    fail<FileError>("{} is damaged ({}); save it again", name, stbi_failure_reason());
  }
  Tensor image(DType::kFloat32, {height, width, kChannels});
  std::transform(pixels.get(), pixels.get() + image.size(), image.values<float>().begin(),
                 [](stbi_us value) { return static_cast<float>(value) / USHRT_MAX; });
  return image;
}

Clip open_clip(const fs::path& path) {
  std::error_code ignored;
  const auto paths = fs::is_directory(path, ignored) ? list_images(path) : std::vector{path};
  return {std::ssize(paths), [paths](int64_t index) { return read_image(paths.at(index)); },
          fs::absolute(path, ignored)};
}

}  // namespace headscope
