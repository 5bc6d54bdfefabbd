#pragma once

#include <optional>
#include <vector>

#include "headscope/edits.h"
#include "headscope/forward.h"

namespace headscope {

/// When an edit applies: a weight that is 1 inside its range, and falls to 0 over its fade.
class Timing {
 public:
  /// Throws UsageError for what is wrong on any model.
  explicit Timing(const Edit& edit);

  [[nodiscard]] bool is_always() const { return !range_; }

  /// For each latent frame, the mean over the output's frames in it. Throws if all are 0, unless
  /// the range is open and so means whatever is left. A route would then hide its words for good.
  [[nodiscard]] std::vector<float> of_frames(const TokenLayout& grid,
                                             std::optional<double> fps) const;

  /// Likewise for so many tokens of audio.
  [[nodiscard]] std::vector<float> of_audio(int64_t tokens, const AudioTiming& timing,
                                            std::optional<double> fps) const;

 private:
  [[nodiscard]] double rate(std::optional<double> hosts) const;

  std::optional<std::array<double, 2>> range_;
  bool is_in_frames_;
  bool is_route_;
  double fade_;
  std::optional<double> fps_;
};

}  // namespace headscope
