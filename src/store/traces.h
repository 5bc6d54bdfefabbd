#pragma once

#include "headscope/run.h"
#include "store/json.h"

/// A run's traces in its index; see docs/run-format.md.
namespace headscope::run_format {

[[nodiscard]] Json traces_to_json(const Run& run);

/// Throws UsageError or Json::exception if they are damaged.
void read_traces(const Json& guidance, Run& run);

}  // namespace headscope::run_format
