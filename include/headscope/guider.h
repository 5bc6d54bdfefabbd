#pragma once

#include <optional>

#include "headscope/site.h"
#include "headscope/tensor.h"

namespace headscope {

/// LTX-2's guidance for one modality.
struct Guider {
  double cfg = 1;
  double stg = 0;
  double modality = 1;
  double rescale = 0;
  int skip_step = 0;

  /// Takes the rescale's deviations for each batch row, as diffusers does, and not over them all.
  bool rescale_rows = false;

  void validate() const;

  /// What multiplies cond less that pass; 0 if the pass need not run.
  [[nodiscard]] double weight(Pass pass) const;

  /// Whether a step reuses the result of the one before.
  [[nodiscard]] bool skips(int step) const;

  /// From the denoised prediction of each pass, all of one shape. The result is fp32.
  [[nodiscard]] Tensor combine(const Tensor& cond, const std::optional<Tensor>& uncond,
                               const std::optional<Tensor>& perturbed,
                               const std::optional<Tensor>& isolated) const;
};

}  // namespace headscope
