#include "figures/font_file.h"

#include <algorithm>
#include <fstream>
#include <optional>
#include <stdexcept>

#include "core/text.h"

namespace headscope {
namespace {

/// Reading past the end of a file or table throws this, as `at` and `substr` do.
using DamagedFont = std::out_of_range;

constexpr uint64_t kLargestFontFile = 512'000'000;

uint32_t big_endian(std::string_view bytes, size_t offset, size_t size) {
  uint32_t value = 0;
  for (size_t i = 0; i < size; ++i) {
    value = value << 8 | static_cast<unsigned char>(bytes.at(offset + i));
  }
  return value;
}

class FontReader {
 public:
  explicit FontReader(const std::filesystem::path& path)
      : file_(path, std::ios::binary | std::ios::ate), size_(file_.tellg()) {}

  [[nodiscard]] std::string all() { return read(0, size_); }

  [[nodiscard]] std::string read(uint64_t offset, uint64_t size) {
    if (size_ > kLargestFontFile || offset + size > size_) throw DamagedFont("size");
    std::string bytes(size, '\0');
    file_.seekg(static_cast<std::streamoff>(offset));
    if (!file_.read(bytes.data(), std::ssize(bytes))) throw DamagedFont("read");
    return bytes;
  }

 private:
  std::ifstream file_;
  uint64_t size_;
};

void verify_table(std::string_view bytes, const FontFace::Table& table) {
  uint32_t sum = 0;
  for (size_t i = 0; i < bytes.size(); ++i) {
    sum += uint32_t{static_cast<unsigned char>(bytes[i])} << (24 - 8 * (i % 4));
  }
  if (bytes.size() != table.size || sum != table.checksum) throw DamagedFont("checksum");
}

std::map<std::string, FontFace::Table> read_tables(FontReader& file, uint64_t offset) {
  constexpr size_t kHeader = 12;
  constexpr size_t kRecord = 16;
  const size_t count = big_endian(file.read(offset, kHeader), 4, 2);
  const std::string records = file.read(offset + kHeader, count * kRecord);
  std::map<std::string, FontFace::Table> tables;
  for (size_t at = 0; at < records.size(); at += kRecord) {
    const auto field = [&](size_t place) { return big_endian(records, at + place, 4); };
    tables.emplace(records.substr(at, 4), FontFace::Table{field(4), field(8), field(12)});
  }
  return tables;
}

/// The English name, in lower case.
std::string family_in(std::string_view names) {
  constexpr uint32_t kMacintosh = 1;
  constexpr uint32_t kEnglish = 0x409;
  constexpr uint32_t kFamily = 1;
  for (size_t i = 0; i < big_endian(names, 2, 2); ++i) {
    const auto field = [&](size_t place) { return big_endian(names, 6 + 12 * i + place, 2); };
    const bool is_english = field(4) == (field(0) == kMacintosh ? 0 : kEnglish);
    if (!is_english || field(6) != kFamily) continue;
    std::string name(names.substr(big_endian(names, 4, 2) + field(10), field(8)));
    std::erase(name, '\0');  // From UTF-16.
    return normalize_typed(name);
  }
  return {};
}

/// Takes the map of all Unicode (format 12), or else that of its first plane (format 4).
void read_character_map(std::string_view cmap, FontFace& face) {
  std::map<uint32_t, uint32_t> offset_of_format;
  for (size_t i = 0; i < big_endian(cmap, 2, 2); ++i) {
    const uint32_t platform = big_endian(cmap, 4 + 8 * i, 2);
    const uint32_t encoding = big_endian(cmap, 6 + 8 * i, 2);
    const uint32_t offset = big_endian(cmap, 8 + 8 * i, 4);
    const bool is_unicode = platform == 0 || (platform == 3 && (encoding == 1 || encoding == 10));
    if (is_unicode) offset_of_format[big_endian(cmap, offset, 2)] = offset;
  }
  const bool has_all_planes = offset_of_format.contains(12);
  const uint32_t offset = offset_of_format.at(has_all_planes ? 12 : 4);
  const std::string_view map = cmap.substr(offset);
  face.character_map = face.tables.at("cmap").offset + offset;
  if (has_all_planes) {
    for (size_t i = 0; i < big_endian(map, 12, 4); ++i) {
      face.ranges.emplace_back(big_endian(map, 16 + 12 * i, 4), big_endian(map, 20 + 12 * i, 4));
    }
    return;
  }
  const size_t list_size = big_endian(map, 6, 2);
  for (size_t at = 0; at < list_size; at += 2) {
    face.ranges.emplace_back(big_endian(map, 16 + list_size + at, 2), big_endian(map, 14 + at, 2));
  }
}

std::optional<FontFace> read_face(FontReader& file, FontFace face) {
  face.tables = read_tables(file, face.offset);
  const auto has = [&](const char* tag) { return face.tables.contains(tag); };
  const bool has_outlines = has("glyf") || has("CFF ");
  if (!has_outlines || has("sbix") || has("CBDT")) return std::nullopt;  // Colour bitmaps.

  const auto table = [&](const char* tag) {
    return file.read(face.tables.at(tag).offset, face.tables.at(tag).size);
  };
  if (has("name")) face.family = family_in(table("name"));
  if (face.family.find("lastresort") != std::string::npos) return std::nullopt;  // Only boxes.
  if (has("OS/2")) {
    const std::string style = table("OS/2");
    face.weight = static_cast<int>(big_endian(style, 4, 2));
    face.is_italic = big_endian(style, 62, 2) % 2 == 1;
  }
  read_character_map(table("cmap"), face);
  return face;
}

void verify_face(std::string_view file, const FontFace& face) {
  const auto table = [&](const char* tag) {
    return file.substr(face.tables.at(tag).offset, face.tables.at(tag).size);
  };
  for (const char* tag : {"cmap", "hhea", "hmtx", "maxp", "loca", "glyf", "CFF "}) {
    if (face.tables.contains(tag)) verify_table(table(tag), face.tables.at(tag));
  }
  // The checksum of `head` is often wrong in good collections, so its two fields are checked.
  const uint32_t units_per_em = big_endian(table("head"), 18, 2);
  const size_t location_size = 2 + 2 * size_t{big_endian(table("head"), 50, 2)};
  const size_t glyphs = big_endian(table("maxp"), 4, 2);
  const size_t advances = big_endian(table("hhea"), 34, 2);
  const uint32_t line_height = big_endian(table("hhea"), 4, 2);
  if (units_per_em < 16 || units_per_em < line_height / 4 || advances == 0 ||
      table("hmtx").size() < 2 * (glyphs + advances)) {
    throw DamagedFont("metrics");
  }
  if (face.tables.contains("glyf") && table("loca").size() / (glyphs + 1) != location_size) {
    throw DamagedFont("locations");
  }
}

}  // namespace

bool FontFace::lists(char32_t code) const {
  const auto range = std::ranges::partition_point(
      ranges, [code](const std::pair<char32_t, char32_t>& one) { return one.second < code; });
  return range != ranges.end() && range->first <= code;
}

std::shared_ptr<const Font> FontFace::load() const {
  const auto font = std::make_shared<Font>();
  try {
    font->file = FontReader(path).all();
    verify_face(font->file, *this);
  } catch (const DamagedFont&) {
    return nullptr;
  }
  const auto* bytes = reinterpret_cast<const unsigned char*>(font->file.data());
  if (stbtt_InitFont(&font->info, bytes, static_cast<int>(offset)) == 0) return nullptr;
  font->info.index_map = static_cast<int>(character_map);  // stb takes the last, of any format.
  return font;
}

std::vector<FontFace> read_faces(const std::filesystem::path& path) {
  std::vector<FontFace> faces;
  try {
    FontReader file(path);
    const std::string header = file.read(0, 12);
    const bool is_collection = header.starts_with("ttcf");
    constexpr uint32_t kMostFaces = 256;
    const uint32_t count = is_collection ? std::min(big_endian(header, 8, 4), kMostFaces) : 1;
    for (uint64_t i = 0; i < count; ++i) {
      const uint32_t offset = is_collection ? big_endian(file.read(12 + 4 * i, 4), 0, 4) : 0;
      if (auto face = read_face(file, {path, offset})) faces.push_back(std::move(*face));
    }
  } catch (const DamagedFont&) {
    return {};
  }
  return faces;
}

}  // namespace headscope
