#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "headscope/attention.h"
#include "headscope/layout.h"
#include "headscope/metrics.h"
#include "headscope/selectors.h"

namespace headscope {

/// Named sets of keys. A profile records each query's mass on each set.
using Probes = std::map<std::string, IndexList>;

struct ProfileOptions {
  /// Gives the positional metrics for self-attention. In cross-attention it must fit one side.
  std::optional<TokenLayout> layout = {};
  IndexList heads = {};
  std::optional<int64_t> sample = {};  ///< Compute only this many queries a head.
  uint64_t seed = 0;
  Probes probes = {};

  /// Only these count, as the others are padding. They are numbered from the first that is given.
  std::optional<IndexList> queries = {};
};

/// What a profile found. The tensors are fp32, and NaN wherever a value does not apply.
struct Profile {
  std::vector<int> heads;                ///< The model's numbers of the heads along axis 1.
  Tensor metrics;                        ///< [batch, heads, kMetricCount]
  std::optional<Tensor> errors;          ///< Standard errors, if sampling was asked for.
  Tensor key_map;                        ///< [batch, heads, keys]
  Tensor query_map;                      ///< [batch, heads, queries]
  std::map<std::string, Tensor> probes;  ///< [batch, heads, queries] each.

  /// (batch row, head) wherever NaN or infinity came in. All their values are NaN.
  std::vector<std::pair<int, int>> non_finite;
};

[[nodiscard]] Profile profile(const AttentionInput& input, const ProfileOptions& options = {},
                              const Execution& execution = {}, Engine engine = Engine::kCpu);

/// One profile of a self-attention that was computed as consecutive slices of its queries.
[[nodiscard]] Profile profile(std::span<const AttentionInput> slices, const ProfileOptions& options,
                              const Execution& execution = {}, Engine engine = Engine::kCpu);

struct AttentionWithProfile {
  Tensor output;
  Profile profile;
};

/// Both from one pass. The output is always whole: `heads` and `sample` limit only the profile.
[[nodiscard]] AttentionWithProfile attention_with_profile(const AttentionInput& input,
                                                          const ProfileOptions& options = {},
                                                          const Execution& execution = {},
                                                          Engine engine = Engine::kCpu);

}  // namespace headscope
