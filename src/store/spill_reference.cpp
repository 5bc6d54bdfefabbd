#include "store/spill_reference.h"

#include <algorithm>

#include "core/fail.h"
#include "store/checksums.h"
#include "store/limits.h"
#include "store/safetensors.h"

namespace headscope::spill_reference {
namespace {

enum Place { kOffset, kDType, kAxisCount, kFirstAxis };

}  // namespace

std::filesystem::path spill_beside(const std::filesystem::path& checkpoint) {
  return std::filesystem::path(checkpoint).replace_extension(".spill");
}

Tensor encode(const StoredTensor& array, int64_t offset) {
  std::vector<uint32_t> sums(checksums::count_for(array.byte_size()));
  checksums::compute(array.load().bytes(), sums);
  Shape numbers = {offset, static_cast<int64_t>(array.dtype()), std::ssize(array.shape())};
  numbers.insert(numbers.end(), array.shape().begin(), array.shape().end());
  numbers.insert(numbers.end(), sums.begin(), sums.end());
  Tensor reference(DType::kFloat64, {std::ssize(numbers)});
  std::ranges::copy(numbers, reference.values<double>().begin());
  return reference;
}

StoredTensor resolve(const Tensor& reference, const std::shared_ptr<ChunkCache>& spill,
                     const std::shared_ptr<const std::string>& name) {
  const auto require = [](bool condition) {
    if (!condition) fail("an array does not lie in its spill file");
  };
  require(reference.dtype() == DType::kFloat64 && reference.size() > kFirstAxis);
  Shape numbers;
  for (const double number : reference.values<const double>()) {
    require(number >= 0 && number <= 0x1p53);
    numbers.push_back(static_cast<int64_t>(number));
  }
  const int64_t offset = numbers[kOffset];
  const int64_t axes = numbers[kAxisCount];
  require(numbers[kDType] <= static_cast<int64_t>(DType::kFloat64) && axes >= 1 &&
          axes <= std::min<int64_t>(limits::kAxes, std::ssize(numbers) - kFirstAxis));
  const auto dtype = static_cast<DType>(numbers[kDType]);
  const auto first_sum = numbers.begin() + kFirstAxis + axes;
  const Shape shape(numbers.begin() + kFirstAxis, first_sum);
  const std::optional<int64_t> bytes = safe_byte_size(shape, dtype);
  require(bytes && *bytes <= spill->file().size() - offset && offset % size_of(dtype) == 0 &&
          checksums::count_for(*bytes) == numbers.end() - first_sum);

  std::vector<uint32_t> sums;
  for (auto sum = first_sum; sum != numbers.end(); ++sum) {
    sums.push_back(static_cast<uint32_t>(*sum));
  }
  FileArray place{spill, name, offset, bytes.value(), std::move(sums)};
  return {dtype, shape, std::make_shared<const FileArray>(std::move(place))};
}

}  // namespace headscope::spill_reference
