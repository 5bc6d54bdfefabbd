#pragma once

#include "steer/kinds/kind.h"

namespace headscope::kinds {

/// Multiplies a head's scores by `qk`, and its output by `vo`.
struct Scale : HeadEdit {
  static constexpr EditKind kKind = EditKind::kScale;

  static std::vector<EditField> fields() {
    return {{"passes", &Edit::passes}, {"qk", &Edit::qk}, {"vo", &Edit::vo}};
  }

  Scale(const Edit& edit, EditScope& /*scope*/) : qk(edit.qk), vo(edit.vo) {
    require_finite(edit, std::abs(qk) + std::abs(vo));
  }

  void add_actions(ChosenHeads& heads) const {
    const std::optional<Tensor> gate = heads.action.gate;
    if (heads.action.is_soft()) heads.action.gate = share_of_sharp(*gate);
    heads.add(ActionKind::kScaleQueries, qk, 1);
    heads.action.gate = gate;
    heads.add(ActionKind::kScaleOutput, vo, 1);
  }

  /// In (1 - w) plain + w vo sharp, once the factor of the output is taken out.
  [[nodiscard]] Tensor share_of_sharp(const Tensor& gate) const {
    if (vo < 0 && qk != 1) fail("with a time, qk= and a negative vo= need an edit each");
    if (vo < 0) return gate;
    Tensor shares(DType::kFloat32, gate.shape());
    std::ranges::transform(
        gate.values<const float>(), shares.values<float>().begin(),
        [&](double w) { return static_cast<float>(w < 1 ? w * vo / std::lerp(1.0, vo, w) : 1); });
    return shares;
  }

  double qk;
  double vo;
};

}  // namespace headscope::kinds
