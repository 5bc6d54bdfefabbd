#pragma once

#include "steer/kinds/kind.h"

namespace headscope::kinds {

/// Gives each query its own value in place of the attention's output, but for the share `keep`.
/// Between video and audio, where a query has no value of its own, it drops the module's result.
struct Skip : HeadEdit {
  static constexpr EditKind kKind = EditKind::kSkip;

  static std::vector<EditField> fields() {
    return {{"passes", &Edit::passes}, {"keep", &Edit::keep}, {"batch", &Edit::batch}};
  }

  Skip(const Edit& edit, EditScope& /*scope*/) : keep(edit.keep) { require_finite(edit, keep); }

  static void check_stream(Stream stream) {
    if (is_self_attention(stream) || is_cross_modal(stream)) return;
    fail("{} has no skip, since its values are not the queries' own; use Scale(vo=0)",
         name_of(stream));
  }

  static void check_heads(const CallShape& call, int64_t count) {
    if (!is_cross_modal(call.stream) || count == 0 || count == call.all_heads()) return;
    fail(
        "a skip of {} removes the whole module, so it takes all heads of block {}; for some, "
        "use Scale(vo=0)",
        name_of(call.stream), call.block);
  }

  void add_actions(ChosenHeads& heads) const {
    const bool drops_module = is_cross_modal(heads.call.stream);
    heads.add(drops_module ? ActionKind::kDropModule : ActionKind::kSkip, 1 - keep, 0);
  }

  double keep;
};

}  // namespace headscope::kinds
