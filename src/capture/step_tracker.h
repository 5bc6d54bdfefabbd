#pragma once

#include <map>
#include <optional>
#include <utility>

#include "headscope/recorder.h"

namespace headscope {

/// Gives each forward its stage, step and evaluation, from whatever the host could tell about it.
class StepTracker {
 public:
  /// Returns whether the forward starts a new stage.
  bool advance(const Forward& forward);

  [[nodiscard]] const Forward& forward() const { return forward_; }
  [[nodiscard]] int step() const { return step_; }

  /// The site of an attention in the present forward, which must hold the pass.
  [[nodiscard]] Site site(Pass pass, Stream stream, int block) const;

 private:
  [[nodiscard]] bool starts_stage(const Forward& next) const;
  [[nodiscard]] bool restarts(const Forward& next) const;

  Forward forward_;
  int stage_ = -1;
  int step_ = 0;
  bool has_fallen_ = false;  ///< Whether the timestep has gone down in this stage.
  std::map<std::pair<int, Pass>, int> evaluations_;  ///< In this stage, by step and pass.
};

}  // namespace headscope
