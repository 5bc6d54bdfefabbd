#pragma once

#include <map>
#include <memory>
#include <optional>
#include <tuple>
#include <vector>

#include "headscope/forward.h"

namespace headscope {

/// Throws if the step that a forward is labelled with is out of range.
void check_labels(const Forward& forward);

/// Gives each forward its stage, step and evaluation, from whatever the host could tell about it.
class StepTracker {
 public:
  /// Returns whether the forward starts a new stage.
  bool advance(const Forward& forward);

  [[nodiscard]] const Forward& forward() const { return forward_; }
  [[nodiscard]] int stage() const { return stage_; }
  [[nodiscard]] int step() const { return step_; }

  /// Above 0 if the stage's model took the sampler call over from another.
  [[nodiscard]] int first_step() const { return first_step_; }

  /// How the tokens of one row of a call lie. Layouts that are equal share their address.
  [[nodiscard]] const std::shared_ptr<const Stage>& layouts_of(const CallShape& call,
                                                               int64_t row) const;

  /// Likewise for a record, which has none unless segments were declared.
  [[nodiscard]] std::shared_ptr<const Stage> record_layouts(const CallShape& call,
                                                            int64_t row) const;

  /// All that the present forward has.
  [[nodiscard]] const std::vector<std::shared_ptr<const Stage>>& layouts() const {
    return layouts_;
  }

  /// How many of the present sampler call's stages came before this one.
  [[nodiscard]] int stage_in_call() const { return stage_ - first_stage_; }

  /// The stage as edits name it: all context windows of a sampler call count as its first.
  [[nodiscard]] int edited_stage() const { return forward_.window ? first_stage_ : stage_; }

  /// Whether one of the passes may have calls of that stream in the present forward.
  [[nodiscard]] bool may_run(const std::vector<Pass>& passes, Stream stream) const;

  /// Whether the present sampler call works on several grids, as a tiled one does. Each is a stage.
  [[nodiscard]] bool is_tiled() const { return grids_.size() > 1; }

  struct Row {
    Pass pass = Pass::kCond;
    int number = 0;  ///< Within its pass.
  };

  /// What a row of the present forward's batch is.
  [[nodiscard]] Row row_of(int64_t row, int64_t batch) const;

  /// Likewise a row of one of its calls.
  [[nodiscard]] Row row_of(int64_t row, const CallShape& call) const;

  /// The site of an attention in the present forward, which must hold the pass. Any may hold NAG's.
  [[nodiscard]] Site site(Pass pass, Stream stream, int block) const;

 private:
  [[nodiscard]] bool starts_sampling(const Forward& next) const;
  [[nodiscard]] bool restarts(const Forward& next) const;
  [[nodiscard]] int direction_to(const Forward& next) const;
  void share_layouts();

  Forward forward_;
  std::vector<std::shared_ptr<const Stage>> layouts_;  ///< Of its call segments, and then its own.
  int stage_ = -1;
  int step_ = 0;

  // These are of the present sampler call.
  int first_stage_ = 0;
  int first_step_ = 0;
  std::vector<std::shared_ptr<const Stage>> known_layouts_;
  std::vector<Stage> grids_;
  int direction_ = 0;  ///< The sign of the timestep's first change.
  std::map<std::tuple<int, int, Pass>, int> evaluations_;  ///< By stage, step and pass.
};

}  // namespace headscope
