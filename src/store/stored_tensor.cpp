#include "headscope/stored_tensor.h"

#include <utility>

#include "store/file.h"

namespace headscope {

StoredTensor::StoredTensor(Tensor tensor) : tensor_(std::move(tensor)) {}

StoredTensor::StoredTensor(const Tensor& tensor, std::shared_ptr<SpillFile> file)
    : tensor_(tensor.dtype(), tensor.shape(), nullptr),
      file_(std::move(file)),
      offset_(file_->append(tensor.bytes())) {}

Tensor StoredTensor::load() const {
  if (!file_) return tensor_;
  Tensor whole(dtype(), shape());
  file_->read(offset_, whole.bytes());
  return whole;
}

Tensor StoredTensor::load(int64_t index) const {
  if (!file_) return tensor_[index];
  Tensor part(dtype(), Shape(shape().begin() + 1, shape().end()));
  file_->read(offset_ + index * part.byte_size(), part.bytes());
  return part;
}

void StoredTensor::replace(Tensor tensor) {
  if (file_) {
    file_->write(offset_, tensor.bytes());
  } else {
    tensor_ = std::move(tensor);
  }
}

}  // namespace headscope
