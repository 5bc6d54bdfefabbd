#pragma once

#include "steer/kinds/sourced.h"
#include "store/segments.h"

namespace headscope::kinds {

/// Puts the source's output in place of a head's. Without a source, that is the head's own mean
/// over the queries.
struct Patch : SourcedEdit {
  static constexpr EditKind kKind = EditKind::kPatch;

  Patch(const Edit& edit, const EditScope& scope) : SourcedEdit(edit, scope, {.output = true}) {
    if (!source.run && (source.step || source.stage)) {
      fail("source_step= and source_stage= need a source run");
    }
  }

  void add_actions(ChosenHeads& heads) const {
    if (source.run) {
      const std::optional<Borrowing> borrowing = borrow_for(heads);
      if (!borrowing) return;
      borrowing->fill_patch(heads.action, heads.slice);
    } else if (heads.slice.count < heads.call.queries) {
      fail(
          "block {} takes its queries in several calls, as beside guides of a strength below 1, so "
          "their mean is not known; use Scale(vo=0)",
          heads.call.block);
    } else {
      heads.action.shares = shares_of_mean(heads);
    }
    heads.add(ActionKind::kPatch, blend, 0);
  }

  /// Padding has none, as the model never reads its outputs.
  [[nodiscard]] static Tensor shares_of_mean(const ChosenHeads& heads) {
    const CallShape& call = heads.call;
    const auto& segments = heads.now.layouts_of(call, heads.action.row)->segments;
    std::vector<int> padding;
    if (const auto own = segments.find(call.stream);
        own != segments.end() && count_tokens(own->second.queries) == call.queries) {
      padding = tokens_named(own->second.queries, kPaddingSegment);
    }
    Tensor shares =
        Tensor::full({call.queries}, 1 / static_cast<float>(call.queries - std::ssize(padding)));
    for (const int query : padding) {
      shares.values<float>()[query] = 0;
    }
    return shares;
  }
};

}  // namespace headscope::kinds
