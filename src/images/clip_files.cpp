// Which files make a clip, and in what order. A ClipDecoder turns each into frames.
#include <algorithm>
#include <map>
#include <set>

#include "core/fail.h"
#include "core/numbers.h"
#include "core/paths.h"
#include "headscope/clip.h"
#include "headscope/selectors.h"
#include "images/frames.h"
#include "images/native/decoder.h"
#include "store/input_file.h"
#include "store/limits.h"

namespace headscope {
namespace {

namespace fs = std::filesystem;

using Paths = std::vector<fs::path>;

constexpr const char* kDigits = "0123456789";

// Only to tell a folder's frames from its other files. Where two share a name, the earlier wins.
constexpr std::array kPictureSuffixes = {".png",  ".jpg", ".jpeg", ".jfif", ".apng", ".tif",
                                         ".tiff", ".bmp", ".webp", ".avif", ".gif",  ".heic",
                                         ".heif", ".jp2", ".ppm",  ".pgm",  ".pbm",  ".tga"};
constexpr std::array kVideoFileSuffixes = {".mp4", ".m4v",  ".mov", ".mkv", ".webm", ".avi",
                                           ".mpg", ".mpeg", ".ts",  ".mts", ".m2ts", ".flv",
                                           ".wmv", ".ogv",  ".3gp", ".mxf"};

ClipDecoder& current_decoder() {
  static ClipDecoder decoder = decode_png_or_jpeg;
  return decoder;
}

Clip open_file(const fs::path& path) {
  const InputFile file(path);
  if (file.size() > limits::kClipBytes) {
    fail<FileError>("{} has {}, over the limit of {}; shorten it, or scale it down",
                    in_quotes(path), format_size(file.size()), format_size(limits::kClipBytes));
  }
  return decode_clip(file.read_text(0, file.size()), in_quotes(path));
}

/// The name with its numbers padded, so that plain order is natural order. It has no suffix, so
/// that "mask.png" comes before "mask (1).png".
std::string sort_key(const fs::path& path) {
  constexpr size_t kWidth = 20;
  const std::string name = normalize_typed(utf8(path.stem()));
  std::string key;
  for (size_t begin = 0; begin < name.size();) {
    const size_t end = std::min(name.find_first_not_of(kDigits, begin), name.size());
    const size_t digits = end - begin;
    if (digits > 0) key.append(kWidth - std::min(digits, kWidth), '0');
    key.append(name, begin, digits + 1);
    begin = end + 1;
  }
  return key;
}

/// In natural order.
template <typename Suffixes>
Paths list_files(const fs::path& folder, const Suffixes& suffixes) {
  std::set<std::tuple<std::string, int64_t, fs::path>> found;
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
    const fs::path& path = entry.path();
    const bool hidden = utf8(path.filename()).starts_with('.');
    const std::optional<int64_t> rank = index_of(suffixes, extension_of(path));
    if (!hidden && rank) found.emplace(sort_key(path), *rank, path);
  }
  if (error) fail<FileError>("cannot read {}: {}", in_quotes(folder), error.message());
  Paths paths;
  for (const auto& [key, rank, path] : found) {
    if (paths.empty() || paths.back().stem() != path.stem()) paths.push_back(path);
  }
  return paths;
}

/// Beside numbered frames, a file of another type with no number is a cover or a preview.
void drop_covers(Paths& paths) {
  const auto is_numbered = [](const fs::path& path) {
    return utf8(path.stem()).find_first_of(kDigits) != std::string::npos;
  };
  std::set<std::string> frame_types;
  for (const fs::path& path : paths) {
    if (is_numbered(path)) frame_types.insert(extension_of(path));
  }
  if (std::ranges::count_if(paths, is_numbered) < 2) return;
  const std::string first_copy = utf8(std::ranges::find_if(paths, is_numbered)->stem());
  std::erase_if(paths, [&](const fs::path& path) {
    const bool is_original = first_copy.starts_with(utf8(path.stem()) + " ");
    return !frame_types.contains(extension_of(path)) && !is_original;
  });
}

Clip open_folder(const fs::path& folder) {
  Paths pictures = list_files(folder, kPictureSuffixes);
  drop_covers(pictures);
  Paths stills;
  Paths clips = list_files(folder, kVideoFileSuffixes);
  for (const fs::path& path : pictures) {
    (open_file(path).frames == 1 ? stills : clips).push_back(path);
  }
  if (stills.empty() && clips.empty()) fail("the folder {} holds no pictures", in_quotes(folder));
  if (stills.empty() && clips.size() > 1) {
    fail("the folder {} holds {} clips, such as {}; name one of them", in_quotes(folder),
         clips.size(), in_quotes(clips.front().filename()));
  }
  if (stills.empty()) return open_file(clips.front());
  Clip clip = open_frames(stills);
  if (stills.size() == 1 && !clips.empty()) {
    clip.notes.push_back(fmt::format("of the folder, {} is read, and the clip {} is passed over",
                                     in_quotes(stills.front().filename()),
                                     in_quotes(clips.front().filename())));
  }
  return clip;
}

}  // namespace

void set_clip_decoder(ClipDecoder decoder) {
  current_decoder() = decoder ? std::move(decoder) : decode_png_or_jpeg;
}

Clip decode_clip(std::string_view content, const std::string& name) {
  return current_decoder()(content, name);
}

Clip open_clip(const fs::path& path) {
  std::error_code ignored;
  Clip clip = fs::is_directory(path, ignored) ? open_folder(path) : open_file(path);
  clip.path = fs::absolute(path, ignored);
  return clip;
}

Clip open_frames(const Paths& paths) {
  const auto read = [paths](int64_t index) {
    const Clip picture = open_file(paths.at(index));
    if (picture.frames != 1) {
      fail("{} is a clip of {} frames; give it alone, or list single pictures",
           in_quotes(paths.at(index)), picture.frames);
    }
    return picture.frame(0);
  };
  Clip clip{std::ssize(paths), read};
  if (std::ranges::is_sorted(paths) && !std::ranges::is_sorted(paths, {}, sort_key)) {
    clip.notes.emplace_back(
        "the files are read as listed, in alphabetical order, in which 10 comes before 2; for the "
        "order of their numbers, give their folder");
  }
  return clip;
}

}  // namespace headscope
