#pragma once

#include "steer/kinds/skip.h"

namespace headscope::kinds {

/// A skip in the perturbed pass of spatiotemporal guidance, in place of what the host skips there.
struct Stg : Skip {
  static constexpr EditKind kKind = EditKind::kStg;

  static std::vector<EditField> fields() {
    return {{"keep", &Edit::keep}, {"batch", &Edit::batch}, {"scale", &Edit::scale}};
  }

  Stg(const Edit& edit, EditScope& scope) : Skip(edit, scope) {
    require_finite(edit, edit.scale.value_or(0));
    scope.passes = {Pass::kPerturbed};
  }

  [[nodiscard]] static bool applies_to(const Forward& forward) { return !forward.keeps_stg; }
};

}  // namespace headscope::kinds
