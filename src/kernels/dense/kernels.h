// What the decoder calls of its vector kernels. dense-inl.h explains them.
#pragma once

#include <cstdint>

#include "kernels/cpu/rows.h"

namespace headscope::dense {

using cpu::Rows;

/// One panel of a matrix product: `panel_width` outputs, over up to `panel_depth` inputs.
struct PanelProduct {
  Rows inputs;
  Rows outputs;
  int64_t tokens = 0;
  const float* weights = nullptr;  ///< [depth, panel_width], and then the next panel's.
  int64_t depth = 0;
  const float* bias = nullptr;  ///< Null for none.
  bool accumulates = false;
};

struct Kernels {
  int64_t panel_width;
  int64_t panel_depth;
  void (*multiply)(const PanelProduct&);

  /// to[column][row] = from[row][column]
  void (*transpose)(const float* from, int64_t from_stride, int64_t rows, int64_t columns,
                    float* to, int64_t to_stride);

  /// out = in / rms(in) * gain + shift. They may be the same, and `shift` may be null.
  void (*normalize)(const float* in, const float* gain, const float* shift, int64_t count,
                    float* out);

  /// gate = silu(gate) * up, over whole vectors.
  void (*gate)(float* gate, const float* up, int64_t count);
};

[[nodiscard]] const Kernels& best_kernels();

}  // namespace headscope::dense
