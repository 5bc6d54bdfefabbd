#include <zlib.h>

#include <cstdlib>

namespace {

/// Takes the place of stb's own deflate, which is several times slower and packs less.
unsigned char* deflate_with_zlib(const unsigned char* bytes, int size, int* packed_size,
                                 int /*quality*/) {
  constexpr int kLevel = 3;
  uLongf room = compressBound(size);
  auto* packed = static_cast<unsigned char*>(std::malloc(room));
  if (packed == nullptr || compress2(packed, &room, bytes, size, kLevel) != Z_OK) {
    std::free(packed);
    return nullptr;
  }
  *packed_size = static_cast<int>(room);
  return packed;
}

}  // namespace

#define STBIW_ZLIB_COMPRESS deflate_with_zlib
#define STB_IMAGE_WRITE_IMPLEMENTATION
#define STB_TRUETYPE_IMPLEMENTATION
#include "images/stb.h"
