#pragma once

#include <optional>
#include <vector>

#include "headscope/edits.h"
#include "headscope/selectors.h"

namespace headscope {

/// Where an edit of heads applies, parsed from the text that users type. Its streams are not here,
/// as their names depend on the model.
struct EditScope {
  /// Throws UsageError for a selector that cannot be read.
  explicit EditScope(const Edit& edit);

  IndexList stages;
  Targets targets;
  IndexList steps;
  IndexList rows;
  std::vector<Pass> passes;
  bool has_own_passes;  ///< Otherwise an edit with a source takes those that the source has.
  bool names_nag;       ///< By its name, which `all` does not.
};

}  // namespace headscope
