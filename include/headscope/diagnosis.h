#pragma once

#include <string>
#include <vector>

#include "headscope/run.h"
#include "headscope/table.h"

namespace headscope {

/// A row for each step and pass: which attentions ran or were skipped, and for video and audio
/// the size of cond less this pass, and of the term that guidance made of it, over that of cond.
[[nodiscard]] Table guidance_table(const Run& run);

/// The same in short: a row for each stage and pass, with the terms' means over steps.
[[nodiscard]] Table guidance_summary(const Run& run);

/// What is amiss with the run's guidance, in plain words.
[[nodiscard]] std::vector<std::string> guidance_findings(const Run& run);

/// Whether there is more to tell than that one pass ran whole.
[[nodiscard]] bool has_guidance(const Run& run);

}  // namespace headscope
