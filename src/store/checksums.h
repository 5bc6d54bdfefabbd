#pragma once

#include <atomic>
#include <span>
#include <string>
#include <vector>

#include "headscope/tensor.h"

namespace headscope {

/// The CRC-32s of an array in a file, one for each chunk, so that reading one head checks little
/// more than that head.
class Checksums {
 public:
  static constexpr int64_t kChunkBytes = 65536;

  [[nodiscard]] static int64_t count_for(int64_t bytes);
  static void compute(std::span<const std::byte> bytes, std::span<uint32_t> sums);

  /// One CRC-32 of it all, in decimal.
  [[nodiscard]] static std::string of_text(std::string_view text);

  /// `expected` is int32 [chunks]. `complaint` is the error's message.
  Checksums(Tensor expected, std::shared_ptr<const std::string> complaint);

  /// Throws FileError unless the chunks that hold `part` of `whole` are sound. Each is read once.
  void verify(const Tensor& whole, const Tensor& part) const;

 private:
  Tensor expected_;
  std::shared_ptr<const std::string> complaint_;
  mutable std::vector<std::atomic<bool>> is_verified_;
};

}  // namespace headscope
