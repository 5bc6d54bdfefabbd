#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "headscope/attention.h"

namespace headscope::sparse {

/// A mask that is the same for all queries, but for those to which it leaves no key.
struct KeyMask {
  std::vector<float> bias;    ///< [keys], in base 2, with 0 as its highest.
  std::vector<bool> is_dead;  ///< [queries]
};

/// Empty if one head's mask is of no such form, or swallows the scores.
[[nodiscard]] std::optional<KeyMask> key_mask_of(const AttentionInput& input, int64_t batch,
                                                 int head);

}  // namespace headscope::sparse
