#pragma once

#include "steer/kinds/kind.h"

namespace headscope::kinds {

/// Has a head's plain attention computed sparsely. All other edits then act on that.
struct Sparse : HeadEdit {
  static constexpr EditKind kKind = EditKind::kSparse;
  static constexpr bool kSuitsAllBlocks = true;

  /// Errors in the first steps do the most damage, as they decide the picture's layout.
  static constexpr double kUsualWarmup = 0.2;

  static std::vector<EditField> fields() {
    return {{"passes", &Edit::passes},
            {"budget", &Edit::budget},
            {"seed", &Edit::seed},
            {"warmup", &Edit::warmup}};
  }

  Sparse(const Edit& edit, EditScope& /*scope*/)
      : options{.budget = edit.budget, .seed = static_cast<uint64_t>(edit.seed.value_or(0))},
        warmup(edit.warmup.value_or(edit.steps == Edit().steps && edit.budget > 0 ? kUsualWarmup
                                                                                  : 0)) {
    options.validate();
    if (std::isnan(warmup) || warmup < 0 || warmup > 1) {
      fail("warmup={} is not a share of the steps, from 0 to 1", warmup);
    }
    if (edit.zone) fail("a sparse edit takes no zone");
  }

  void add_actions(ChosenHeads& heads) const {
    const int steps = heads.now.forward().steps.value_or(0);
    if (steps > 0 && static_cast<double>(heads.now.step()) / steps < warmup) return;
    SparseHeads sparse{heads.action.heads, options};
    const Stage& layouts = *heads.now.layouts_of(heads.call, heads.action.row);
    if (const auto keys = key_layout(layouts, heads.call.stream, heads.call.keys)) {
      sparse.options.extra_before = keys->extra_before;
      sparse.options.extra_after = keys->extra_after;
    }
    if (heads.action.gate) keep_ends_exact(*heads.action.gate, sparse.options);
    heads.plan.sparse.emplace_back(heads.action.row, std::move(sparse));
  }

  /// Mixing two results would cost more than dense attention, so a fade is exact too.
  static void keep_ends_exact(const Tensor& gate, SparseOptions& options) {
    const std::span<const float> weights = gate.values<const float>();
    const int64_t count = std::ssize(weights);
    int64_t longest = 0;
    options.exact_before = count;
    for (int64_t end = 1, first = 0; end <= count; ++end) {
      if (weights[end - 1] < 1) first = end;
      if (end - first <= longest) continue;
      longest = end - first;
      options.exact_before = first;
      options.exact_after = count - end;
    }
  }

  SparseOptions options;
  double warmup;
};

}  // namespace headscope::kinds
