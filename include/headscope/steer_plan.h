#pragma once

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "headscope/sparse.h"
#include "headscope/tensor.h"

/// What edits do to one attention call. A Steering makes it, a host applies it, and a Recorder logs
/// it.
namespace headscope {

/// Tokens of a source that stand in for live ones.
struct Borrowed {
  Tensor values;                      ///< [heads, tokens, dim]
  std::optional<int64_t> first = {};  ///< The first live token replaced. Empty: they replace all.
};

/// Each new token is a weighted sum of old ones. The first tap is the nearest.
struct Resampling {
  Tensor index;   ///< int32 [taps, new tokens]
  Tensor weight;  ///< fp32, likewise
};

/// In the order in which they apply, but a patch comes straight after a skip. With w = amount *
/// gate and o the output so far:
enum class ActionKind {
  kScaleQueries,  ///< q *= amount where the gate is 1; between 0 and 1, the results are mixed.
  kTransfer,      ///< o += w * (attention with the borrowed q, k or v - o)
  kFreeze,        ///< o += w * (the source's map times live v - o)
  kSkip,          ///< o += w * (v - o)
  kScaleOutput,   ///< o *= 1 + (amount - 1) * gate
  kDropModule,    ///< The module's result *= 1 - w. The host does this after its projection.
  kPatch          ///< o += w * (the borrowed output, or else the mean of o over the queries - o)
};

/// What one edit does to some heads of one batch row.
struct Action {
  ActionKind kind = ActionKind::kScaleOutput;
  int64_t row = 0;
  std::vector<int> heads = {};  ///< Their places in the call.
  double amount = 1;
  std::optional<Tensor> gate = {};  ///< fp32 [queries]. Empty: 1 for all.

  std::optional<Borrowed> q = {};
  std::optional<Borrowed> k = {};
  std::optional<Borrowed> v = {};

  /// In a transfer: the gate is 0 where the cosine of live q to this is at most `similarity`.
  std::optional<Borrowed> compared_q = {};
  double similarity = 0;

  /// In a freeze, in place of q and k: [heads, queries, keys].
  std::optional<Tensor> map = {};

  /// In a freeze from another grid: from live keys to the source's, from live queries to the
  /// source's (for the mask), and from the source's queries back to live ones.
  std::optional<Resampling> keys_to_source = {};
  std::optional<Resampling> queries_to_source = {};
  std::optional<Resampling> queries_from_source = {};

  std::optional<int64_t> live_factors = {};  ///< Its edit's: the host's factor replaces `amount`.

  std::optional<Tensor> output = {};  ///< In a patch from a source: [heads, queries, dim].
  std::optional<Tensor> shares = {};  ///< In one with the mean: each query's part in it, in fp32.

  /// Whether its gate lies between 0 and 1 anywhere.
  [[nodiscard]] bool is_soft() const;

  /// Whether nothing of its heads' attention is left.
  [[nodiscard]] bool removes_attention() const {
    const bool is_skip = kind == ActionKind::kSkip || kind == ActionKind::kDropModule;
    return is_skip && amount == 1 && !gate && !live_factors;
  }
};

/// Some heads whose plain attention is computed sparsely.
struct SparseHeads {
  std::vector<int> heads;  ///< Their places in the call.
  SparseOptions options;

  bool operator==(const SparseHeads&) const = default;
};

/// The plain attention that some neighbouring batch rows need. A head that is not listed needs
/// none, as an action replaces all of its output.
struct RowWork {
  int64_t first_row = 0;
  int64_t rows = 1;
  std::vector<int> dense = {};
  std::vector<SparseHeads> sparse = {};
};

/// All that edits do to one attention call.
struct SteerPlan {
  std::vector<Action> actions;  ///< By kind, then in the order of their edits.

  /// With their batch rows. Of several that have a head, the last counts.
  std::vector<std::pair<int64_t, SparseHeads>> sparse = {};

  std::vector<BiasTerm> routes = {};  ///< They join the mask of every attention that is computed.

  /// Puts the actions in the order in which they apply.
  void sort();

  /// Adds the plan of further edits.
  void append(const SteerPlan& other);

  /// Whether every row and head is replaced or dropped, so that no attention need be computed.
  [[nodiscard]] bool skips_attention(int64_t batch, int heads) const;

  [[nodiscard]] std::vector<RowWork> work(int64_t batch, int heads) const;
};

}  // namespace headscope
