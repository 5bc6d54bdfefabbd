#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "headscope/tensor.h"

namespace headscope {

struct FileArray;
class SpillFile;

/// An array of a run, wherever it lives: in memory, in a run file, or spilled to disk.
class StoredTensor {
 public:
  explicit StoredTensor(Tensor tensor);

  /// One that is read from its file, and checked, whenever it is loaded.
  StoredTensor(DType dtype, Shape shape, std::shared_ptr<const FileArray> place);

  /// Writes the values to `file` and keeps only their place.
  StoredTensor(const Tensor& tensor, std::shared_ptr<SpillFile> file);

  [[nodiscard]] DType dtype() const { return tensor_.dtype(); }
  [[nodiscard]] const Shape& shape() const { return tensor_.shape(); }
  [[nodiscard]] int64_t byte_size() const { return tensor_.byte_size(); }

  [[nodiscard]] std::optional<int64_t> spill_offset() const {
    return file_ ? std::optional(offset_) : std::nullopt;
  }

  /// The values, for reading only.
  [[nodiscard]] Tensor load() const;

  /// One entry of the first axis, for reading only.
  [[nodiscard]] Tensor load(int64_t index) const;

  /// Takes new values of the same shape and dtype.
  void replace(Tensor tensor);

 private:
  [[nodiscard]] Tensor read(int64_t first, Shape shape) const;

  Tensor tensor_;  ///< Without data if on disk.
  std::shared_ptr<SpillFile> file_;
  int64_t offset_ = 0;
  std::shared_ptr<const FileArray> place_;
};

}  // namespace headscope
