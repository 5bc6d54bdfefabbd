#pragma once

#include <string>
#include <vector>

#include "headscope/layout.h"

namespace headscope {

/// The part of a long clip that a sampler gives the model in one forward.
struct ContextWindow {
  int axis = 0;    ///< Along which the clip is cut: 0 for frames, 1 for rows, 2 for columns.
  int length = 0;  ///< Of the whole clip along that axis.
  std::vector<int> indices = {};  ///< Where in the clip each of the window's frames lies.

  /// Likewise for the frames of guides and references, which follow the clip.
  int appended_length = 0;
  std::vector<int> appended_indices = {};

  /// Throws UsageError unless the indices lie in the clip.
  void validate() const;

  /// The whole clip's grid, from the window's own. Throws UsageError if that is not this window's.
  [[nodiscard]] TokenLayout clip_grid(const TokenLayout& own) const;

  /// Where a place of the window lies in the clip.
  [[nodiscard]] GridPosition in_clip(GridPosition own) const;

  /// Those of the window's tokens that are among the clip's ascending `tokens`.
  [[nodiscard]] std::vector<int> own_tokens(const TokenLayout& own,
                                            const std::vector<int>& tokens) const;

  /// Such as "frames 4-9".
  [[nodiscard]] std::string describe() const;

  bool operator==(const ContextWindow&) const = default;
};

}  // namespace headscope
