#pragma once

#include <map>
#include <optional>
#include <tuple>
#include <vector>

#include "headscope/recorder.h"

namespace headscope {

/// Gives each forward its stage, step and evaluation, from whatever the host could tell about it.
class StepTracker {
 public:
  /// Returns whether the forward starts a new stage.
  bool advance(const Forward& forward);

  [[nodiscard]] const Forward& forward() const { return forward_; }
  [[nodiscard]] int stage() const { return stage_; }
  [[nodiscard]] int step() const { return step_; }

  /// Whether the present sampler call works on several grids, as a tiled one does. Each is a stage.
  [[nodiscard]] bool is_tiled() const { return grids_.size() > 1; }

  struct Row {
    Pass pass = Pass::kCond;
    int number = 0;  ///< Within its pass.
  };

  /// What a row of the present forward's batch is.
  [[nodiscard]] Row row_of(int64_t row, int64_t batch) const;

  /// The site of an attention in the present forward, which must hold the pass.
  [[nodiscard]] Site site(Pass pass, Stream stream, int block) const;

 private:
  [[nodiscard]] bool starts_sampling(const Forward& next) const;
  [[nodiscard]] bool restarts(const Forward& next) const;
  [[nodiscard]] int direction_to(const Forward& next) const;

  Forward forward_;
  int stage_ = -1;
  int step_ = 0;

  // These are of the present sampler call.
  int first_stage_ = 0;
  std::vector<Stage> grids_;
  int direction_ = 0;  ///< The sign of the timestep's first change.
  std::map<std::tuple<int, int, Pass>, int> evaluations_;  ///< By stage, step and pass.
};

}  // namespace headscope
