#include "store/checksums.h"

#include <zlib.h>

#include "core/numbers.h"

namespace headscope::checksums {

int64_t count_for(int64_t bytes) {
  return ceil_div(bytes, kChunkBytes);
}

uint32_t of_chunk(std::span<const std::byte> chunk) {
  return crc32_z(0, reinterpret_cast<const Bytef*>(chunk.data()), chunk.size());
}

void compute(std::span<const std::byte> bytes, std::span<uint32_t> sums) {
  for (int64_t chunk = 0; chunk < std::ssize(sums); ++chunk) {
    const std::span<const std::byte> rest = bytes.subspan(chunk * kChunkBytes);
    sums[chunk] = of_chunk(rest.first(std::min<size_t>(rest.size(), kChunkBytes)));
  }
}

std::string of_text(std::string_view text) {
  return std::to_string(of_chunk(std::as_bytes(std::span(text))));
}

}  // namespace headscope::checksums
