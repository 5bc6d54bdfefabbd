#include "headscope/stored_tensor.h"

#include <utility>

#include "store/file.h"
#include "store/file_array.h"

namespace headscope {

StoredTensor::StoredTensor(Tensor tensor) : tensor_(std::move(tensor)) {}

StoredTensor::StoredTensor(const Tensor& tensor, std::shared_ptr<SpillFile> file)
    : tensor_(tensor.dtype(), tensor.shape(), nullptr),
      file_(std::move(file)),
      offset_(file_->append(tensor.bytes())) {}

StoredTensor::StoredTensor(DType dtype, Shape shape, std::shared_ptr<const FileArray> place)
    : tensor_(dtype, std::move(shape), nullptr), place_(std::move(place)) {}

Tensor StoredTensor::load() const {
  return file_ || place_ ? read(0, shape()) : tensor_;
}

Tensor StoredTensor::load(int64_t index) const {
  if (!file_ && !place_) return tensor_[index];
  Shape part(shape().begin() + 1, shape().end());
  const int64_t first = index * element_count(part) * size_of(dtype());
  return read(first, std::move(part));
}

void StoredTensor::replace(Tensor tensor) {
  if (file_) {
    file_->write(offset_, tensor.bytes());
  } else {
    tensor_ = std::move(tensor);
    place_.reset();
  }
}

Tensor StoredTensor::read(int64_t first, Shape shape) const {
  if (place_) return place_->read(first, dtype(), std::move(shape));
  Tensor values(dtype(), std::move(shape));
  file_->read(offset_ + first, values.bytes());
  return values;
}

}  // namespace headscope
