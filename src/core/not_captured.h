#pragma once

#include <cstdint>
#include <string>

#include "headscope/error.h"

namespace headscope {

/// The run lacks what was asked of it. The options that the message names are those of
/// `headscope.capture`, so the command does not show them as its own flags.
class NotCaptured : public UsageError {
 public:
  using UsageError::UsageError;
};

/// The arguments that tell the layout of an unknown model's sequence.
[[nodiscard]] inline std::string grid_to_add(int64_t tokens) {
  return "grid=(frames, rows, columns), extra=(before, after), which together must make its " +
         std::to_string(tokens) + " tokens";
}

}  // namespace headscope
