#include "store/checksums.h"

#include <zlib.h>

#include "core/numbers.h"
#include "headscope/error.h"

namespace headscope {
namespace {

uint32_t sum_of_chunk(std::span<const std::byte> bytes, int64_t chunk) {
  const std::span<const std::byte> rest = bytes.subspan(chunk * Checksums::kChunkBytes);
  const auto size = static_cast<uInt>(std::min<size_t>(rest.size(), Checksums::kChunkBytes));
  return crc32(0, reinterpret_cast<const Bytef*>(rest.data()), size);
}

}  // namespace

int64_t Checksums::count_for(int64_t bytes) {
  return ceil_div(bytes, kChunkBytes);
}

void Checksums::compute(std::span<const std::byte> bytes, std::span<uint32_t> sums) {
  for (int64_t chunk = 0; chunk < std::ssize(sums); ++chunk) {
    sums[chunk] = sum_of_chunk(bytes, chunk);
  }
}

std::string Checksums::of_text(std::string_view text) {
  return std::to_string(crc32_z(0, reinterpret_cast<const Bytef*>(text.data()), text.size()));
}

Checksums::Checksums(Tensor expected, std::shared_ptr<const std::string> complaint)
    : expected_(std::move(expected)),
      complaint_(std::move(complaint)),
      is_verified_(expected_.size()) {}

void Checksums::verify(const Tensor& whole, const Tensor& part) const {
  const int64_t offset = part.data() - whole.data();
  const int64_t end = count_for(offset + part.byte_size());
  for (int64_t chunk = offset / kChunkBytes; chunk < end; ++chunk) {
    if (is_verified_[chunk]) continue;
    if (sum_of_chunk(whole.bytes(), chunk) != expected_.values<const uint32_t>()[chunk]) {
      throw FileError(*complaint_);
    }
    is_verified_[chunk] = true;
  }
}

}  // namespace headscope
