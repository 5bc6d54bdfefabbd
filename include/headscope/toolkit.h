#pragma once

#include <limits>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "headscope/run.h"

namespace headscope {

/// What ComfyUI-LTX-Attention-Toolkit stored of one block in one forward, in its own numbering.
struct ToolkitEntry {
  bool cross = false;
  int block = 0;
  int forward = 1;
  double timestep = std::numeric_limits<double>::quiet_NaN();

  /// Metrics, `key_map`, `query_map` and `map`, with the selected heads along their first axis.
  std::map<std::string, Tensor> stacked = {};

  /// By the model's head number: `map`, `q`, `k`, `v`.
  std::map<int, std::map<std::string, Tensor>> by_head = {};
};

struct ToolkitDump {
  std::string name;
  std::vector<ToolkitEntry> entries;
  std::optional<std::vector<int>> heads = {};  ///< Its filter; empty if it took all.
  int map_downsample = 1;
};

/// Converts a dump's numbers to Headscope's. The toolkit stores no pass, so the caller gives one.
[[nodiscard]] Run import_toolkit(const ToolkitDump& dump, Pass pass = Pass::kCond);

}  // namespace headscope
