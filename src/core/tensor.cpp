#include "headscope/tensor.h"

#include <algorithm>
#include <cstring>
#include <utility>

#if defined(__linux__)
#include <sys/mman.h>
#endif

#include "core/fail.h"

namespace headscope {
namespace {

constexpr size_t kCacheLine = 64;
constexpr size_t kHugePage = size_t{2} << 20;

/// Aligns by hand, because glibc cannot reuse a freed aligned block for the next one of its size,
/// and a capture would grow by that much at every call.
std::shared_ptr<std::byte> allocate(size_t bytes) {
  const size_t alignment = bytes >= 2 * kHugePage ? kHugePage : kCacheLine;
  size_t space = bytes + alignment;
  const std::shared_ptr<std::byte[]> block(new std::byte[space]);
  void* data = block.get();
  std::align(alignment, bytes, data, space);
#if defined(__linux__)
  // Huge pages spare the kernels most page faults and TLB misses. A refusal costs only speed.
  if (alignment == kHugePage) madvise(data, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
#endif
  return {block, static_cast<std::byte*>(data)};
}

}  // namespace

int64_t size_of(DType dtype) {
  switch (dtype) {
    case DType::kBool: return 1;
    case DType::kFloat16:
    case DType::kBFloat16: return 2;
    case DType::kInt32:
    case DType::kFloat32: return 4;
    case DType::kFloat64: return 8;
  }
  return 0;
}

std::string_view name_of(DType dtype) {
  switch (dtype) {
    case DType::kBool: return "bool";
    case DType::kInt32: return "int32";
    case DType::kFloat16: return "float16";
    case DType::kBFloat16: return "bfloat16";
    case DType::kFloat32: return "float32";
    case DType::kFloat64: return "float64";
  }
  return {};
}

bool is_floating(DType dtype) {
  return dtype != DType::kBool && dtype != DType::kInt32;
}

int64_t element_count(const Shape& shape) {
  int64_t count = 1;
  for (const int64_t extent : shape) {
    count *= extent;
  }
  return count;
}

std::string format_shape(const Shape& shape) {
  return fmt::format("[{}]", fmt::join(shape, ", "));
}

TensorView TensorView::contiguous(const void* data, DType dtype, Shape shape) {
  Shape strides(shape.size());
  int64_t stride = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    strides[axis] = stride;
    stride *= shape[axis];
  }
  return {data, dtype, std::move(shape), std::move(strides)};
}

const std::byte* TensorView::address(std::initializer_list<int64_t> index) const {
  int64_t offset = 0;
  size_t axis = 0;
  for (const int64_t position : index) {
    offset += position * strides[axis++];
  }
  return static_cast<const std::byte*>(data) + offset * size_of(dtype);
}

TensorView TensorView::slice(int axis, int64_t begin, int64_t end) const {
  TensorView part = *this;
  part.data = static_cast<const std::byte*>(data) + begin * strides[axis] * size_of(dtype);
  part.shape[axis] = end - begin;
  return part;
}

Tensor::Tensor(DType dtype, Shape shape)
    : dtype_(dtype), shape_(std::move(shape)), data_(allocate(byte_size())) {}

Tensor::Tensor(DType dtype, Shape shape, std::shared_ptr<std::byte> data)
    : dtype_(dtype), shape_(std::move(shape)), data_(std::move(data)) {}

Tensor Tensor::full(Shape shape, float value) {
  Tensor tensor(DType::kFloat32, std::move(shape));
  std::fill_n(tensor.values<float>().data(), tensor.size(), value);
  return tensor;
}

Tensor Tensor::zeros(DType dtype, Shape shape) {
  Tensor tensor(dtype, std::move(shape));
  std::memset(tensor.data(), 0, tensor.byte_size());
  return tensor;
}

Tensor Tensor::clone() const {
  Tensor copy(dtype_, shape_);
  copy.copy_from(*this);
  return copy;
}

void Tensor::copy_from(const Tensor& source) const {
  if (source.dtype_ != dtype_ || source.size() != size()) {
    fail("cannot copy {} {} into {} {}", name_of(source.dtype_), format_shape(source.shape_),
         name_of(dtype_), format_shape(shape_));
  }
  std::copy_n(source.data(), byte_size(), data());
}

Tensor Tensor::operator[](int64_t index) const {
  return {dtype_, Shape(shape_.begin() + 1, shape_.end()), {data_, bytes({index}).data()}};
}

std::span<std::byte> Tensor::bytes(std::initializer_list<int64_t> index) const {
  int64_t part = 0;
  size_t axis = 0;
  for (const int64_t position : index) {
    part = part * shape_[axis++] + position;
  }
  int64_t length = size_of(dtype_);
  for (; axis < shape_.size(); ++axis) {
    length *= shape_[axis];
  }
  return {data() + part * length, static_cast<size_t>(length)};
}

}  // namespace headscope
