#pragma once

#include <cstdint>
#include <memory>

#include "headscope/tensor.h"

namespace headscope {

class SpillFile;

/// An array of a run, wherever it lives: in memory, in a mapped run file, or spilled to disk.
class StoredTensor {
 public:
  explicit StoredTensor(Tensor tensor);

  /// Writes the values to `file` and keeps only their place.
  StoredTensor(const Tensor& tensor, std::shared_ptr<SpillFile> file);

  [[nodiscard]] DType dtype() const { return tensor_.dtype(); }
  [[nodiscard]] const Shape& shape() const { return tensor_.shape(); }
  [[nodiscard]] int64_t byte_size() const { return tensor_.byte_size(); }

  /// The values, for reading only.
  [[nodiscard]] Tensor load() const;

  /// One entry of the first axis, for reading only.
  [[nodiscard]] Tensor load(int64_t index) const;

  /// Takes new values of the same shape and dtype.
  void replace(Tensor tensor);

 private:
  Tensor tensor_;  ///< Without data if spilled.
  std::shared_ptr<SpillFile> file_;
  int64_t offset_ = 0;
};

}  // namespace headscope
