#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "images/stb.h"

/// TrueType and OpenType files. stb_truetype believes whatever a file says, so it gets a font only
/// after the tables that it reads have passed their checksums.
namespace headscope {

/// A font that is ready to draw with.
struct Font {
  std::string file;  ///< `info` points into it.
  stbtt_fontinfo info{};
};

/// One font of a file, with just enough read to choose among fonts.
struct FontFace {
  struct Table {
    uint32_t checksum = 0;
    uint32_t offset = 0;
    uint32_t size = 0;
  };

  std::filesystem::path path;
  uint32_t offset = 0;
  std::map<std::string, Table> tables = {};
  std::string family = {};  ///< In lower case.
  int weight = 400;
  bool is_italic = false;
  uint32_t character_map = 0;                              ///< Its offset in the file.
  std::vector<std::pair<char32_t, char32_t>> ranges = {};  ///< Of its characters, ascending.

  [[nodiscard]] bool lists(char32_t code) const;

  /// Null if the file is damaged.
  [[nodiscard]] std::shared_ptr<const Font> load() const;
};

/// The fonts of a file or collection that have outlines. None if it is damaged or no font.
[[nodiscard]] std::vector<FontFace> read_faces(const std::filesystem::path& path);

}  // namespace headscope
