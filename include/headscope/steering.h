#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "headscope/attention.h"
#include "headscope/edits.h"
#include "headscope/recorder.h"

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

/// In the order in which they apply. With w = amount * gate and o the output so far:
enum class ActionKind {
  kScaleQueries,  ///< q *= 1 + (amount - 1) * gate, before the attention.
  kTransfer,      ///< o += w * (attention with the borrowed q, k or v - o)
  kFreeze,        ///< o += w * (the source's map times live v - o)
  kSkip,          ///< o += w * (v - o)
  kScaleOutput,   ///< o *= 1 + (amount - 1) * gate
  kDropModule     ///< The module's result *= 1 - w. The host does this after its projection.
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

  /// Whether nothing of its heads' attention is left.
  [[nodiscard]] bool removes_attention() const {
    return (kind == ActionKind::kSkip || kind == ActionKind::kDropModule) && amount == 1 && !gate;
  }
};

/// All that edits do to one attention call.
struct SteerPlan {
  std::vector<Action> actions;  ///< By kind, then in the order of their edits.

  /// Adds the plan of further edits.
  void append(const SteerPlan& other);

  /// Whether every row and head is replaced or dropped, so that no attention need be computed.
  [[nodiscard]] bool skips_attention(int64_t batch, int heads) const;
};

/// The queries that a call holds, of an attention that may come in slices.
struct QuerySlice {
  int64_t first = 0;
  int64_t count = 0;
};

/// Resolves edits into a plan for each attention call of a generation.
class Steering {
 public:
  /// `streams` are those that the model has.
  Steering(const std::vector<Edit>& edits, const std::vector<Stream>& streams);
  ~Steering();
  Steering(const Steering&) = delete;
  Steering& operator=(const Steering&) = delete;

  /// Checks the targets against a model's blocks and heads. Token counts are not read.
  void check_targets(const StageOutline& model) const;

  /// Returns whether the forward starts a new stage.
  bool begin_forward(const Forward& forward);

  /// Checks the targets, sources and zones against a new stage, as early as the host can outline
  /// it.
  void expect(const StageOutline& outline);

  /// Whether the host must not apply its own STG in this forward.
  [[nodiscard]] bool replaces_stg() const;

  /// [tokens, tokens] to add to the mask of this forward's video self-attention, if references
  /// are weighted. It is the same throughout a stage.
  [[nodiscard]] bool weights_references() const;
  [[nodiscard]] Tensor reference_bias(DType dtype);

  /// The places of the heads whose q and k a later step freezes. Give just these to `hold` first.
  [[nodiscard]] std::vector<int> heads_to_hold(const CallShape& call) const;
  void hold(const CallShape& call, const QuerySlice& slice, const AttentionInput& heads);

  /// `call` is the shape of the whole attention.
  [[nodiscard]] SteerPlan plan(const CallShape& call, const QuerySlice& slice);

  /// Holds, plans and applies one call on the CPU. A cross-modal skip acts on the module around
  /// the call, so it needs `plan` and `apply`.
  [[nodiscard]] Tensor attend(Stream stream, int block, const AttentionInput& input,
                              const Execution& execution = {});

  /// Throws if an edit's attention should have been seen in this forward and was not.
  void end_forward(const std::vector<std::pair<Stream, int>>& expected);

  /// Throws if an edit never applied.
  void finish() const;

  [[nodiscard]] const std::vector<std::string>& warnings() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// The attention's output under a plan, [batch, queries, heads, value dim] in the dtype of q.
[[nodiscard]] Tensor apply(const SteerPlan& plan, const AttentionInput& input,
                           const Execution& execution = {});

}  // namespace headscope
