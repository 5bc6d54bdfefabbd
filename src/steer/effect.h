#pragma once

#include <variant>

#include "steer/kinds/freeze.h"
#include "steer/kinds/patch.h"
#include "steer/kinds/route.h"
#include "steer/kinds/scale.h"
#include "steer/kinds/skip.h"
#include "steer/kinds/sparse.h"
#include "steer/kinds/stg.h"
#include "steer/kinds/transfer.h"

namespace headscope {

/// What an edit does to its heads. Listing a kind here registers it; see kinds/kind.h.
/// A reference edits no heads, and is in references.h.
using Effect = std::variant<kinds::Scale, kinds::Transfer, kinds::Freeze, kinds::Skip, kinds::Stg,
                            kinds::Sparse, kinds::Route, kinds::Patch>;

/// Throws UsageError for what is wrong on any model. The kind may narrow `scope`.
[[nodiscard]] Effect parse_effect(const Edit& edit, EditScope& scope);

/// Null for a kind that takes nothing from a source.
[[nodiscard]] const SourceOptions* source_of(const Effect& effect);

}  // namespace headscope
