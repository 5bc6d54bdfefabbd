#include "steer/scope.h"

#include "core/fail.h"
#include "core/text.h"
#include "steer/edit_fields.h"

namespace headscope {

EditScope::EditScope(const Edit& edit)
    : stages(edit.stages, "stage"),
      targets(edit.kind == EditKind::kRoute && edit.targets.empty() ? "all" : edit.targets),
      steps(edit.steps, "step"),
      rows(edit.rows, "row"),
      passes(parse_passes(edit.passes.value_or("all"))),
      has_own_passes(edit.passes.has_value()),
      names_nag(normalize_typed(edit.passes.value_or("")).find(name_of(Pass::kNag)) !=
                std::string::npos) {
  if (targets.entries().empty()) {
    fail("the targets of a {} are blank; write 24,8 or 24:8,12 | 32:all", name_of(edit.kind));
  }
}

}  // namespace headscope
