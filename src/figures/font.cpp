#include "figures/font.h"

#include <array>
#include <bit>
#include <cmath>
#include <vector>

#include "core/fail.h"
#include "core/numbers.h"
#include "core/text.h"
#include "figures/embedded.h"
#include "figures/system_fonts.h"

namespace headscope {
namespace {

constexpr char32_t kReplacement = 0xFFFD;

struct Character {
  char32_t code = kReplacement;
  std::string_view bytes = "\uFFFD";
};

/// Takes the first character off the text.
Character take_character(std::string_view& text) {
  const auto first = static_cast<unsigned char>(text.front());
  const size_t ones = std::countl_one(first);
  const size_t length = std::max<size_t>(ones, 1);
  char32_t code = first & (0x7FU >> ones);
  bool valid = ones != 1 && length <= 4 && length <= text.size();
  for (size_t i = 1; valid && i < length; ++i) {
    valid = (text[i] & 0xC0) == 0x80;
    code = code << 6 | (text[i] & 0x3F);
  }
  constexpr std::array<char32_t, 5> kLowest = {0, 0, 0x80, 0x800, 0x10000};
  const bool surrogate = code >= 0xD800 && code <= 0xDFFF;
  valid = valid && code >= kLowest.at(length) && code <= 0x10FFFF && !surrogate;

  const Character read = valid ? Character{code, text.substr(0, length)} : Character{};
  text.remove_prefix(valid ? length : 1);
  const bool forbidden = read.code < ' ' || read.code == 0xFFFE || read.code == 0xFFFF;
  return forbidden ? Character{' ', " "} : read;
}

/// A character as it is drawn, with its place in the text.
struct Letter {
  char32_t code = 0;
  size_t begin = 0;
  size_t end = 0;
};

std::vector<Letter> letters_of(std::string_view text) {
  std::vector<Letter> letters;
  for (std::string_view rest = text; !rest.empty();) {
    const size_t begin = text.size() - rest.size();
    const char32_t code = take_character(rest).code;
    const size_t end = text.size() - rest.size();
    if (const char32_t both = letters.empty() ? 0 : composed(letters.back().code, code)) {
      letters.back() = {both, letters.back().begin, end};
    } else {
      letters.push_back({code, begin, end});
    }
  }
  return letters;
}

const std::shared_ptr<const Font>& built_in_font() {
  static const std::shared_ptr<const Font> font = [] {
    const auto made = std::make_shared<Font>();
    stbtt_InitFont(&made->info, reinterpret_cast<const unsigned char*>(embedded::font().data()), 0);
    return made;
  }();
  return font;
}

struct Glyph {
  Letter letter;
  std::shared_ptr<const Font> font;
  int index = 0;  ///< 0 is the box that stands for a character that no font has.

  [[nodiscard]] bool is_drawn() const { return index != 0 || !is_invisible(letter.code); }

  [[nodiscard]] float scale(double size) const {
    return stbtt_ScaleForMappingEmToPixels(&font->info, static_cast<float>(size));
  }

  /// A missing character gets the room that an SVG viewer's font will need.
  [[nodiscard]] double advance(double size) const {
    if (index == 0 && is_wide(letter.code)) return size;
    if (!is_drawn()) return 0;
    int units = 0;
    stbtt_GetGlyphHMetrics(&font->info, index, &units, nullptr);
    return static_cast<double>(units) * scale(size);
  }
};

std::vector<Glyph> glyphs_of(std::string_view text) {
  const std::vector<Letter> letters = letters_of(text);
  std::u32string codes;
  for (const Letter& letter : letters) {
    codes += letter.code;
  }
  const Language language = language_of(codes);
  std::vector<Glyph> glyphs;
  for (const Letter& letter : letters) {
    const auto in = [&](const std::shared_ptr<const Font>& font) {
      return Glyph{letter, font, stbtt_FindGlyphIndex(&font->info, static_cast<int>(letter.code))};
    };
    Glyph& glyph = glyphs.emplace_back(in(built_in_font()));
    if (glyph.index != 0 || is_invisible(letter.code)) continue;
    if (const auto font = system_font_for(letter.code, language)) glyph = in(font);
  }
  return glyphs;
}

/// Calls `use` with each glyph and its distance from the start. Returns the whole width.
double lay_out(std::string_view text, double size,
               const std::function<void(const Glyph&, double)>& use) {
  double x = 0;
  int previous = 0;
  for (const Glyph& glyph : glyphs_of(text)) {
    const bool is_kerned = glyph.font == built_in_font();  // Others' kerning is not verified.
    if (is_kerned) {
      const int units = stbtt_GetGlyphKernAdvance(&glyph.font->info, previous, glyph.index);
      x += static_cast<double>(units) * glyph.scale(size);
    }
    if (glyph.is_drawn()) use(glyph, x);
    x += glyph.advance(size);
    previous = is_kerned ? glyph.index : 0;
  }
  return x;
}

/// The parts of a word that must each stay on one line.
std::vector<std::string_view> unbreakable_parts(std::string_view word) {
  const std::vector<Letter> letters = letters_of(word);
  std::vector<std::string_view> parts;
  size_t begin = 0;
  for (size_t i = 0; i < letters.size(); ++i) {
    if (i + 1 < letters.size() && !may_break_between(letters[i].code, letters[i + 1].code))
      continue;
    parts.push_back(word.substr(begin, letters[i].end - begin));
    begin = letters[i].end;
  }
  return parts;
}

}  // namespace

std::string printable(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    result += take_character(text).bytes;
  }
  return result;
}

double text_width(std::string_view text, double size) {
  return lay_out(text, size, [](const Glyph& /*glyph*/, double /*x*/) {});
}

std::string fit_text(std::string_view text, double size, double width) {
  if (text_width(text, size) <= width) return std::string(text);
  std::string result;
  for (const Letter& letter : letters_of(text)) {
    const std::string longer = printable(text.substr(0, letter.end));
    if (text_width(longer + "…", size) > width) break;
    result = longer;
  }
  return result + "…";
}

std::vector<std::string> wrap_text(std::string_view text, double size, double width) {
  std::vector<std::string> lines;
  for (const std::string_view word : split(text, " \n")) {
    std::string_view gap = " ";
    for (const std::string_view part : unbreakable_parts(word)) {
      const std::string joined =
          fmt::format("{}{}{}", lines.empty() ? "" : lines.back(), gap, part);
      if (!lines.empty() && text_width(joined, size) <= width) {
        lines.back() = joined;
      } else {
        lines.push_back(fit_text(part, size, width));
      }
      gap = "";
    }
  }
  return lines;
}

void trace_text(std::string_view text, double size, double left,
                const std::function<void(int, int, double)>& ink) {
  lay_out(text, size, [&](const Glyph& glyph, double offset) {
    const stbtt_fontinfo* font = &glyph.font->info;
    const float scale = glyph.scale(size);
    const double whole = std::floor(left + offset);
    const auto shift = static_cast<float>(left + offset - whole);
    int x0 = 0;
    int y0 = 0;
    int x1 = 0;
    int y1 = 0;
    stbtt_GetGlyphBitmapBoxSubpixel(font, glyph.index, scale, scale, shift, 0, &x0, &y0, &x1, &y1);
    const int width = x1 - x0;
    std::vector<unsigned char> coverage(static_cast<size_t>(width) * (y1 - y0));
    stbtt_MakeGlyphBitmapSubpixel(font, coverage.data(), width, y1 - y0, width, scale, scale, shift,
                                  0, glyph.index);
    for (int i = 0; i < std::ssize(coverage); ++i) {
      ink(static_cast<int>(whole) + x0 + i % width, y0 + i / width, coverage[i] / 255.0);
    }
  });
}

std::vector<std::string> font_warnings(const std::vector<std::string_view>& texts) {
  constexpr size_t kMostNamed = 12;
  std::vector<std::string> missing;
  std::string unshaped;
  for (const std::string_view text : texts) {
    for (const Glyph& glyph : glyphs_of(text)) {
      const auto [code, begin, end] = glyph.letter;
      if (needs_shaping(code)) {
        if (unshaped.empty()) unshaped = printable(text);
      } else if (glyph.index == 0 && glyph.is_drawn()) {
        const std::string character(text.substr(begin, end - begin));
        if (!contains(missing, character)) missing.push_back(character);
      }
    }
  }
  std::vector<std::string> warnings;
  if (const size_t count = missing.size(); count > 0) {
    missing.resize(std::min(count, kMostNamed));
    warnings.push_back(fmt::format(
        "no installed font has outlines for '{}'{}, so the picture shows boxes. Save it as .svg, "
        "name a font file in the environment variable {}, or install a font and start again (for "
        "Chinese, Japanese and Korean, Noto Sans CJK)",
        fmt::join(missing, ""),
        count > kMostNamed ? fmt::format(" and {} more", count - kMostNamed) : "", kFontsVariable));
  }
  if (!unshaped.empty()) {
    warnings.push_back(fmt::format(
        "'{}' is drawn wrongly: a PNG takes a font's letters one by one from left to right, and "
        "this script joins, stacks or reorders them. Save the picture as .svg, whose viewer will "
        "draw it right",
        excerpt(unshaped)));
  }
  return warnings;
}

}  // namespace headscope
