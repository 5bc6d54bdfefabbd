#include "figures/font.h"

#include <bit>
#include <cmath>
#include <vector>

#include "figures/embedded.h"
#include "images/stb.h"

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

const stbtt_fontinfo& font() {
  static const stbtt_fontinfo loaded = [] {
    stbtt_fontinfo info{};
    stbtt_InitFont(&info, reinterpret_cast<const unsigned char*>(embedded::font().data()), 0);
    return info;
  }();
  return loaded;
}

float scale_for(double size) {
  return stbtt_ScaleForMappingEmToPixels(&font(), static_cast<float>(size));
}

/// Calls `use` with each glyph and its distance from the start. Returns the whole width.
double lay_out(std::string_view text, double size, const std::function<void(int, double)>& use) {
  double x = 0;
  int previous = 0;
  while (!text.empty()) {
    const int glyph = stbtt_FindGlyphIndex(&font(), static_cast<int>(take_character(text).code));
    x += static_cast<double>(stbtt_GetGlyphKernAdvance(&font(), previous, glyph)) * scale_for(size);
    use(glyph, x);
    int advance = 0;
    stbtt_GetGlyphHMetrics(&font(), glyph, &advance, nullptr);
    x += static_cast<double>(advance) * scale_for(size);
    previous = glyph;
  }
  return x;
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
  return lay_out(text, size, [](int /*glyph*/, double /*x*/) {});
}

std::string fit_text(std::string_view text, double size, double width) {
  if (text_width(text, size) <= width) return std::string(text);
  std::string result;
  while (!text.empty()) {
    const std::string longer = result + std::string(take_character(text).bytes);
    if (text_width(longer + "…", size) > width) break;
    result = longer;
  }
  return result + "…";
}

void trace_text(std::string_view text, double size, double left,
                const std::function<void(int, int, double)>& ink) {
  const float scale = scale_for(size);
  lay_out(text, size, [&](int glyph, double offset) {
    const double whole = std::floor(left + offset);
    const auto shift = static_cast<float>(left + offset - whole);
    int x0 = 0;
    int y0 = 0;
    int x1 = 0;
    int y1 = 0;
    stbtt_GetGlyphBitmapBoxSubpixel(&font(), glyph, scale, scale, shift, 0, &x0, &y0, &x1, &y1);
    const int width = x1 - x0;
    std::vector<unsigned char> coverage(static_cast<size_t>(width) * (y1 - y0));
    stbtt_MakeGlyphBitmapSubpixel(&font(), coverage.data(), width, y1 - y0, width, scale, scale,
                                  shift, 0, glyph);
    for (int i = 0; i < std::ssize(coverage); ++i) {
      ink(static_cast<int>(whole) + x0 + i % width, y0 + i / width, coverage[i] / 255.0);
    }
  });
}

}  // namespace headscope
