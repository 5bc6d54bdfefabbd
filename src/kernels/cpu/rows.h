#pragma once

#include <cstdint>

namespace headscope::cpu {

/// A view of a matrix with a row for each token. Rows lie `stride` floats apart.
struct Rows {
  float* data = nullptr;
  int64_t stride = 0;

  [[nodiscard]] float* operator[](int64_t row) const { return data + row * stride; }
  [[nodiscard]] Rows from(int64_t row) const { return {(*this)[row], stride}; }
};

}  // namespace headscope::cpu
