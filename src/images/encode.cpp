#include "images/encode.h"

#include <algorithm>
#include <new>

#include "images/stb.h"

namespace headscope {
namespace {

constexpr std::string_view kBase64Digits =
    "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

void append_bytes(void* text, void* bytes, int size) {
  static_cast<std::string*>(text)->append(static_cast<const char*>(bytes), size);
}

}  // namespace

std::string encode_png(const Pixels& pixels) {
  // Trying every filter on every row takes most of the time, and enlarged maps repeat their rows.
  constexpr int kDifferenceFromAbove = 2;
  [[maybe_unused]] static const int filter = stbi_write_force_png_filter = kDifferenceFromAbove;
  std::string file;
  if (stbi_write_png_to_func(append_bytes, &file, pixels.width, pixels.height, sizeof(Colour),
                             pixels.colours.data(), 0) == 0) {
    throw std::bad_alloc();
  }
  return file;
}

std::string encode_jpeg(const Pixels& pixels) {
  constexpr int kQuality = 85;
  std::string file;
  stbi_write_jpg_to_func(append_bytes, &file, pixels.width, pixels.height, sizeof(Colour),
                         pixels.colours.data(), kQuality);
  return file;
}

std::string base64(std::span<const std::byte> bytes) {
  std::string text;
  text.reserve(bytes.size() / 3 * 4 + 4);
  for (size_t begin = 0; begin < bytes.size(); begin += 3) {
    const size_t count = std::min<size_t>(3, bytes.size() - begin);
    uint32_t group = 0;
    for (size_t i = 0; i < count; ++i) {
      group |= std::to_integer<uint32_t>(bytes[begin + i]) << (16 - 8 * i);
    }
    for (size_t i = 0; i < 4; ++i) {
      text += i <= count ? kBase64Digits[(group >> (18 - 6 * i)) & 63] : '=';
    }
  }
  return text;
}

std::string from_base64(std::string_view text) {
  std::string bytes;
  uint32_t group = 0;
  int bits = 0;
  for (const char digit : text) {
    const size_t value = kBase64Digits.find(digit);
    if (value == std::string_view::npos) continue;
    group = group << 6 | static_cast<uint32_t>(value);
    bits += 6;
    if (bits < 8) continue;
    bits -= 8;
    bytes += static_cast<char>(group >> bits);
  }
  return bytes;
}

}  // namespace headscope
