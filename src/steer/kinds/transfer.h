#pragma once

#include "core/text.h"
#include "steer/kinds/freeze.h"

namespace headscope::kinds {

/// Attends with any of the source's q, k and v in place of the live ones. With use="map" it is a
/// freeze.
struct Transfer : SourcedEdit {
  static constexpr EditKind kKind = EditKind::kTransfer;

  static std::vector<EditField> fields() {
    return {{"passes", &Edit::passes},           {"use", &Edit::use},
            {"similarity", &Edit::similarity},   {"blend", &Edit::blend},
            {"source_step", &Edit::source_step}, {"source_stage", &Edit::source_stage}};
  }

  Transfer(const Edit& edit, EditScope& scope)
      : SourcedEdit(edit, scope, parse_use(edit.use)), similarity(edit.similarity) {
    if (!source.run) fail("a transfer needs a source run");
  }

  void add_actions(ChosenHeads& heads) const {
    const std::optional<Borrowing> borrowing = borrow_for(heads);
    if (!borrowing) return;
    if (source.use.map) return Freeze::add_frozen(*borrowing, blend, heads);
    borrowing->fill_transfer(heads.action, heads.slice, similarity);
    heads.add(ActionKind::kTransfer, blend, 0);
  }

  static Use parse_use(const std::string& text) {
    const std::string plain = normalize_typed(text);
    if (trim(plain) == "map") return {.map = true};
    const auto has = [&](char letter) { return plain.find(letter) != std::string::npos; };
    if (plain.find_first_not_of("qkv, +") != std::string::npos ||
        !(has('q') || has('k') || has('v'))) {
      fail("use='{}' is unknown; give any of q, k and v, such as 'kv', or 'map'", excerpt(text));
    }
    return {has('q'), has('k'), has('v')};
  }

  std::optional<double> similarity;
};

}  // namespace headscope::kinds
