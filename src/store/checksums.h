#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

/// The CRC-32s of an array in a file, one for each chunk, so that reading one head checks little
/// more than that head.
namespace headscope::checksums {

inline constexpr int64_t kChunkBytes = 65536;

[[nodiscard]] int64_t count_for(int64_t bytes);
[[nodiscard]] uint32_t of_chunk(std::span<const std::byte> chunk);
void compute(std::span<const std::byte> bytes, std::span<uint32_t> sums);

/// One CRC-32 of it all, in decimal.
[[nodiscard]] std::string of_text(std::string_view text);

}  // namespace headscope::checksums
