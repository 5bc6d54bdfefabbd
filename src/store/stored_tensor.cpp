#include "headscope/stored_tensor.h"

#include <utility>

#include "store/checksums.h"
#include "store/file.h"

namespace headscope {

StoredTensor::StoredTensor(Tensor tensor, std::shared_ptr<const Checksums> checksums)
    : tensor_(std::move(tensor)), checksums_(std::move(checksums)) {}

StoredTensor::StoredTensor(const Tensor& tensor, std::shared_ptr<SpillFile> file)
    : tensor_(tensor.dtype(), tensor.shape(), nullptr),
      file_(std::move(file)),
      offset_(file_->append(tensor.bytes())) {}

Tensor StoredTensor::load() const {
  if (!file_) return verified(tensor_);
  Tensor whole(dtype(), shape());
  file_->read(offset_, whole.bytes());
  return whole;
}

Tensor StoredTensor::load(int64_t index) const {
  if (!file_) return verified(tensor_[index]);
  Tensor part(dtype(), Shape(shape().begin() + 1, shape().end()));
  file_->read(offset_ + index * part.byte_size(), part.bytes());
  return part;
}

void StoredTensor::replace(Tensor tensor) {
  if (file_) {
    file_->write(offset_, tensor.bytes());
  } else {
    tensor_ = std::move(tensor);
    checksums_.reset();
  }
}

Tensor StoredTensor::verified(Tensor part) const {
  if (checksums_) checksums_->verify(tensor_, part);
  return part;
}

}  // namespace headscope
