#include "figures/system_fonts.h"

#include <array>
#include <cstdlib>
#include <mutex>
#include <optional>
#include <set>
#include <tuple>

#include "core/numbers.h"
#include "core/paths.h"

namespace headscope {
namespace {

namespace fs = std::filesystem;

/// The paths that an environment variable lists.
std::vector<fs::path> paths_in(std::string_view variable) {
#if defined(_WIN32)
  const wchar_t* wide = _wgetenv(std::wstring(variable.begin(), variable.end()).c_str());
  const std::string value = wide == nullptr ? "" : utf8(wide);
  constexpr std::string_view kSeparator = ";";
#else
  const char* bytes = std::getenv(std::string(variable).c_str());
  const std::string value = bytes == nullptr ? "" : bytes;
  constexpr std::string_view kSeparator = ":";
#endif
  std::vector<fs::path> paths;
  for (const std::string_view path : split(value, kSeparator)) {
    paths.push_back(path_from_utf8(path));
  }
  return paths;
}

std::vector<fs::path> font_folders() {
  std::vector<fs::path> folders = paths_in(kFontsVariable);
  if (!folders.empty()) return folders;
  const auto add_under = [&](std::string_view variable, const char* folder) {
    for (const fs::path& parent : paths_in(variable)) {
      folders.push_back(parent / folder);
    }
  };
#if defined(_WIN32)
  add_under("WINDIR", "Fonts");
  add_under("LOCALAPPDATA", "Microsoft/Windows/Fonts");
#elif defined(__APPLE__)
  folders = {"/System/Library/Fonts", "/Library/Fonts"};
  add_under("HOME", "Library/Fonts");
#else
  folders = {"/usr/share/fonts", "/usr/local/share/fonts"};
  add_under("HOME", ".local/share/fonts");
  add_under("HOME", ".fonts");
  add_under("XDG_DATA_HOME", "fonts");
  add_under("XDG_DATA_DIRS", "fonts");
#endif
  add_under("CONDA_PREFIX", "fonts");
  return folders;
}

/// Follows links, and `seen` keeps it out of their loops.
void find_font_files(const fs::path& path, std::set<fs::path>& seen, std::set<fs::path>& files) {
  std::error_code error;
  const fs::path real = fs::canonical(path, error);
  if (!seen.insert(error ? path : real).second) return;
  if (fs::is_regular_file(path, error)) {
    if (contains(std::array{".ttf", ".ttc", ".otf", ".otc"}, extension_of(path)))
      files.insert(path);
    return;
  }
  fs::directory_iterator entry(path, error);
  for (; !error && entry != fs::directory_iterator(); entry.increment(error)) {
    find_font_files(entry->path(), seen, files);
  }
}

/// Parts of the names of plain sans-serif families, with those of the language first.
std::vector<std::string_view> usual_families(Language language) {
  std::vector<std::string_view> families;
  if (language == Language::kJapanese) {
    families = {"yu gothic", "meiryo", "hiragino kaku", "sans cjk jp", "sans jp", "ipagothic"};
  } else if (language == Language::kKorean) {
    families = {"malgun gothic", "apple sd gothic", "sans cjk kr", "sans kr", "nanumgothic"};
  }
  families.insert(families.end(), {"microsoft yahei", "pingfang sc", "hiragino sans gb",
                                   "sans cjk sc", "sans sc", "wenquanyi", "segoe ui", "sans"});
  return families;
}

class InstalledFonts {
 public:
  explicit InstalledFonts(std::vector<fs::path> folders) : folders_(std::move(folders)) {
    std::set<fs::path> seen;
    std::set<fs::path> files;
    for (const fs::path& folder : folders_) {
      find_font_files(folder, seen, files);
    }
    for (const fs::path& file : files) {
      std::ranges::move(read_faces(file), std::back_inserter(faces_));
    }
  }

  [[nodiscard]] const std::vector<fs::path>& folders() const { return folders_; }

  [[nodiscard]] std::shared_ptr<const Font> font_for(char32_t code, Language language) {
    for (const FontFace* face : ranked(language)) {
      if (!face->lists(code)) continue;
      if (!loaded_.contains(face)) loaded_[face] = face->load();
      const std::shared_ptr<const Font>& font = loaded_[face];
      if (font && draws(font->info, code)) return font;
    }
    return nullptr;
  }

 private:
  /// A font may list a character that is blank, or that only its colour layers draw.
  static bool draws(const stbtt_fontinfo& font, char32_t code) {
    const int glyph = stbtt_FindGlyphIndex(&font, static_cast<int>(code));
    return glyph > 0 && glyph < font.numGlyphs && stbtt_IsGlyphEmpty(&font, glyph) == 0;
  }

  const std::vector<const FontFace*>& ranked(Language language) {
    std::vector<const FontFace*>& order = ranked_[language];
    if (!order.empty()) return order;
    for (const FontFace& face : faces_) {
      order.push_back(&face);
    }
    const std::vector<std::string_view> usual = usual_families(language);
    std::ranges::stable_sort(order, {}, [&](const FontFace* face) {
      const auto family = std::ranges::find_if(usual, [&](std::string_view name) {
        return face->family.find(name) != std::string::npos;
      });
      const int off_regular = std::abs(face->weight - 400);
      return std::tuple(face->is_italic || off_regular > 100, family - usual.begin(), off_regular);
    });
    return order;
  }

  std::vector<fs::path> folders_;
  std::vector<FontFace> faces_;
  std::map<Language, std::vector<const FontFace*>> ranked_;
  std::map<const FontFace*, std::shared_ptr<const Font>> loaded_;
};

}  // namespace

std::shared_ptr<const Font> system_font_for(char32_t code, Language language) {
  static std::mutex mutex;
  static std::optional<InstalledFonts> installed;
  std::vector<fs::path> folders = font_folders();
  const std::scoped_lock lock(mutex);
  if (!installed || installed->folders() != folders) installed.emplace(std::move(folders));
  return installed->font_for(code, language);
}

}  // namespace headscope
