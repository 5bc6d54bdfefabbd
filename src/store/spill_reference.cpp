#include "store/spill_reference.h"

#include <algorithm>

#include "core/fail.h"
#include "store/limits.h"
#include "store/safetensors.h"

namespace headscope::spill_reference {

std::filesystem::path spill_beside(const std::filesystem::path& rescue_file) {
  return std::filesystem::path(rescue_file).replace_extension(".spill");
}

Tensor encode(const StoredTensor& array, int64_t offset) {
  Shape numbers = {offset, static_cast<int64_t>(array.dtype())};
  numbers.insert(numbers.end(), array.shape().begin(), array.shape().end());
  Tensor reference(DType::kFloat64, {std::ssize(numbers)});
  std::ranges::copy(numbers, reference.values<double>().begin());
  return reference;
}

Tensor resolve(const Tensor& reference, const MappedFile& spill) {
  const auto require = [](bool condition) {
    if (!condition) fail("an array does not lie in its spill file");
  };
  require(reference.dtype() == DType::kFloat64 && reference.size() > 2 &&
          reference.size() <= 2 + limits::kAxes);
  Shape numbers;
  for (const double number : reference.values<const double>()) {
    require(number >= 0 && number <= 0x1p53);
    numbers.push_back(static_cast<int64_t>(number));
  }
  require(numbers[1] <= static_cast<int64_t>(DType::kFloat64));
  const auto dtype = static_cast<DType>(numbers[1]);
  const Shape shape(numbers.begin() + 2, numbers.end());
  const std::optional<int64_t> bytes = safe_byte_size(shape, dtype);
  require(bytes && numbers[0] + *bytes <= spill.size);
  return {dtype, shape, {spill.data, spill.data.get() + numbers[0]}};
}

}  // namespace headscope::spill_reference
