#pragma once

#include <array>
#include <cstdint>
#include <string_view>
#include <vector>

#include "headscope/attention.h"

/// Attention that computes only as much as an error budget needs; see docs/sparse.md.
namespace headscope {

/// Why a head was computed in full.
enum class DenseReason { kNone, kNoBudget, kTooSmall, kMask, kNotFinite, kNoGain, kOverBudget };

inline constexpr std::array<std::string_view, 7> kDenseReasons = {
    "",
    "the budget is 0",
    "the call is too small to gain",
    "the mask differs between queries",
    "its input is not finite, or huge",
    "the budget lets too little be left out",
    "two tries missed the budget"};

inline constexpr int64_t kLeastSparseQueries = 1024;
inline constexpr int64_t kLeastSparseKeys = 2048;

struct SparseOptions {
  /// For each head: the size of its output's error, as a share of the size of its output.
  double budget = 0.1;
  uint64_t seed = 0;  ///< Chooses the queries that the error is measured on.

  /// So many keys at each end, such as text, are always exact. In a self-attention, so are those
  /// queries.
  int64_t extra_before = 0;
  int64_t extra_after = 0;

  /// And so many of the call's queries at each end.
  int64_t exact_before = 0;
  int64_t exact_after = 0;

  /// Throws UsageError for a budget outside 0 to 1, or negative extras.
  void validate() const;

  bool operator==(const SparseOptions&) const = default;
};

struct SparseReport {
  Tensor density;  ///< fp32 [batch, heads]: the share of query-key pairs that were exact.
  Tensor error;    ///< Likewise, measured on queries that had no part in the choice.
  std::vector<DenseReason> reasons;  ///< [batch * heads]
};

struct SparseAttention {
  Tensor output;  ///< As from `attention`.
  SparseReport report;
};

/// Why no head of the call can be sparse, as far as its shapes tell.
[[nodiscard]] DenseReason sparse_refusal(const AttentionInput& input, const SparseOptions& options);

/// On the CPU. One seed gives the same bits for any number of threads.
[[nodiscard]] SparseAttention sparse_attention(const AttentionInput& input,
                                               const SparseOptions& options = {},
                                               const Execution& execution = {});

}  // namespace headscope
