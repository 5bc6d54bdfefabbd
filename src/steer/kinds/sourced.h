#pragma once

#include <algorithm>

#include "steer/borrow.h"
#include "steer/kinds/kind.h"

namespace headscope::kinds {

/// The base of the kinds that take tensors from a source: another run, or an earlier step.
struct SourcedEdit : HeadEdit {
  static std::vector<EditField> fields() {
    return {{"passes", &Edit::passes},
            {"blend", &Edit::blend},
            {"source_step", &Edit::source_step},
            {"source_stage", &Edit::source_stage}};
  }

  SourcedEdit(const Edit& edit, const EditScope& scope, Use use)
      : source{edit.source, edit.source_step, edit.source_stage, use},
        blend(edit.blend),
        names_nag(scope.names_nag) {
    require_finite(edit, blend);
    if (std::min(source.step.value_or(0), source.stage.value_or(0)) < 0) {
      fail("source_step= and source_stage= count from 0");
    }
    if (edit.similarity && (use.map || !(std::abs(*edit.similarity) <= 1))) {
      fail("similarity={} must be a cosine from -1 to 1, in a transfer of q, k or v",
           *edit.similarity);
    }
  }

  /// Finds the source's record for these heads. Empty if nothing should be taken from it.
  [[nodiscard]] std::optional<Borrowing> borrow_for(ChosenHeads& heads) const {
    if (blend == 0 && !heads.action.live_factors) return std::nullopt;
    const CallShape& call = heads.call;
    const Forward& forward = heads.now.forward();
    const Source& from = heads.source.value();
    const auto [pass, row] = heads.now.row_of(heads.action.row, call);
    const std::vector<int> numbers = call.numbers_of(heads.action.heads);
    Site site = heads.now.site(pass, call.stream, call.block);
    site.stage = heads.now.edited_stage();
    const Record& record = from.find(site, row, numbers, heads.now);
    // With another pass's keys and values, NAG would have nothing to guide away from.
    if (pass == Pass::kNag && record.site.pass != pass && !names_nag) return std::nullopt;
    if (const auto warning = from.warning(record, forward.window))
      heads.warnings.push_back(*warning);
    Borrowing borrowing(from, record, call, *heads.now.layouts_of(call, heads.action.row));
    if (const auto warning = borrowing.warning()) heads.warnings.push_back(*warning);
    return borrowing;
  }

  SourceOptions source;
  double blend;
  bool names_nag;
};

}  // namespace headscope::kinds
