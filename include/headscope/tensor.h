#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace headscope {

enum class DType { kBool, kInt32, kFloat16, kBFloat16, kFloat32, kFloat64 };

[[nodiscard]] int64_t size_of(DType dtype);
[[nodiscard]] std::string_view name_of(DType dtype);
[[nodiscard]] bool is_floating(DType dtype);

using Shape = std::vector<int64_t>;

[[nodiscard]] int64_t element_count(const Shape& shape);
[[nodiscard]] std::string format_shape(const Shape& shape);

/// Someone else's array. Strides count elements, and may be zero or negative.
struct TensorView {
  const void* data = nullptr;
  DType dtype = DType::kFloat32;
  Shape shape;
  Shape strides;

  [[nodiscard]] static TensorView contiguous(const void* data, DType dtype, Shape shape);

  [[nodiscard]] int rank() const { return static_cast<int>(shape.size()); }

  /// The address of an element. Axes left off the end take index 0.
  [[nodiscard]] const std::byte* address(std::initializer_list<int64_t> index) const;

  /// The part from `begin` up to `end` along one axis.
  [[nodiscard]] TensorView slice(int axis, int64_t begin, int64_t end) const;
};

/// A row-major array that keeps its memory alive. Copies share that memory.
class Tensor {
 public:
  Tensor() = default;

  /// Allocates, aligned for any vector unit, and leaves the values unset.
  Tensor(DType dtype, Shape shape);

  /// Takes a share in memory that exists already.
  Tensor(DType dtype, Shape shape, std::shared_ptr<std::byte> data);

  [[nodiscard]] static Tensor full(Shape shape, float value);
  [[nodiscard]] static Tensor zeros(DType dtype, Shape shape);

  [[nodiscard]] DType dtype() const { return dtype_; }
  [[nodiscard]] const Shape& shape() const { return shape_; }
  [[nodiscard]] int64_t size() const { return element_count(shape_); }
  [[nodiscard]] int64_t byte_size() const { return size() * size_of(dtype_); }
  [[nodiscard]] std::byte* data() const { return data_.get(); }
  [[nodiscard]] TensorView view() const { return TensorView::contiguous(data(), dtype_, shape_); }

  /// A copy with aligned memory of its own, so that keeping it keeps no larger tensor alive.
  [[nodiscard]] Tensor clone() const;

  /// Overwrites the values with those of a tensor of the same dtype and size.
  void copy_from(const Tensor& source) const;

  /// One entry of the first axis, sharing this tensor's memory.
  [[nodiscard]] Tensor operator[](int64_t index) const;

  /// The values under the leading indices given, or all of them. `T` must match the dtype.
  template <typename T>
  [[nodiscard]] std::span<T> values(std::initializer_list<int64_t> index = {}) const {
    const std::span<std::byte> part = bytes(index);
    return {reinterpret_cast<T*>(part.data()), part.size() / sizeof(T)};
  }

  [[nodiscard]] std::span<std::byte> bytes(std::initializer_list<int64_t> index = {}) const;

 private:
  DType dtype_ = DType::kFloat32;
  Shape shape_ = {0};
  std::shared_ptr<std::byte> data_;
};

}  // namespace headscope
