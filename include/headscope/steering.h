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

/// The queries that a call holds, of an attention that may come in slices.
struct QuerySlice {
  int64_t first = 0;
  int64_t count = 0;
};

/// Resolves edits into a plan for each attention call of a generation.
class Steering {
 public:
  /// `streams` are those that the model has.
  Steering(const std::vector<Edit>& edits, const std::vector<Stream>& streams,
           const BlockLists& block_lists = {});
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

  /// The scale of the perturbed pass that the host must add at this step, or 0.
  [[nodiscard]] double added_stg() const;

  /// [tokens, tokens] to add to the mask of this forward's video self-attention, if references
  /// are weighted. It is the same throughout a stage, unless that has context windows.
  [[nodiscard]] bool weights_references() const;
  [[nodiscard]] bool weights_references_in(const CallShape& call) const;
  [[nodiscard]] Tensor reference_bias(DType dtype);

  /// The same bias as terms for the call's input, which take no tokens x tokens. Only these can
  /// have a time.
  [[nodiscard]] std::vector<BiasTerm> reference_terms(const CallShape& call,
                                                      const QuerySlice& slice);

  /// Whether an edit reads or changes that attention in this forward.
  [[nodiscard]] bool edits(Stream stream, int block) const;

  /// The places of the heads whose q and k a later step freezes. Give just these to `hold` first.
  [[nodiscard]] std::vector<int> heads_to_hold(const CallShape& call) const;
  void hold(const CallShape& call, const QuerySlice& slice, const AttentionInput& heads);

  /// `call` is the shape of the whole attention.
  [[nodiscard]] SteerPlan plan(const CallShape& call, const QuerySlice& slice);

  /// Holds, plans and applies one call on the CPU. A cross-modal skip acts on the module around
  /// the call, so it needs `plan` and `apply`.
  [[nodiscard]] Tensor attend(Stream stream, int block, const AttentionInput& input,
                              const Execution& execution = {});

  /// An attention of this forward that was not seen because of `cause`, such as another's patch.
  void add_hidden(Stream stream, int block, const std::string& cause);

  /// Throws if an edit's attention should have been seen in this forward, and never has been.
  void end_forward(const std::vector<std::pair<Stream, int>>& expected);

  /// Throws if an edit never applied. Adds a warning for each that missed steps, as under a cache.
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
