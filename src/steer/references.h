#pragma once

#include <vector>

#include "headscope/conditioning.h"
#include "headscope/edits.h"
#include "headscope/forward.h"
#include "headscope/selectors.h"
#include "steer/gate.h"

namespace headscope {

/// An edit that weights the attention to an appended reference.
struct Reference {
  /// Throws UsageError for what is wrong on any model.
  explicit Reference(Edit given);

  Edit edit;
  IndexList stages;
  mutable Gate gate;  ///< It only caches.
};

/// Whether the self-attention has segments named reference, or without segments, appended tokens.
[[nodiscard]] bool has_references(const Stage& layouts);

/// [tokens, tokens]: the logarithm of the weights that the edits give, in their order, to those.
[[nodiscard]] Tensor bias_of_references(const std::vector<const Reference*>& references,
                                        const Forward& forward, DType dtype,
                                        std::vector<std::string>& notes);

/// The same as terms, for all queries of a call. Their rows and heads are not filled in.
[[nodiscard]] std::vector<BiasTerm> terms_of_references(
    const std::vector<const Reference*>& references, const CallShape& call, const StepTracker& now,
    std::vector<std::string>& notes);

}  // namespace headscope
