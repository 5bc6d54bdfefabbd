#pragma once

#include <filesystem>
#include <optional>
#include <utility>
#include <vector>

#include "headscope/recorder.h"

namespace headscope {

struct DumpOptions {
  CaptureOptions capture;
  std::optional<int64_t> num_heads;
  std::optional<TokenLayout> grid;  ///< Default: `grid` in the first file's `config` metadata.
  std::optional<std::pair<int64_t, int64_t>> extra;  ///< Default: likewise, or none.
  std::optional<double> scale;
};

/// Profiles safetensors files that hold `q`, `k` and optionally `v` and `mask`, as blocks 0, 1, ...
[[nodiscard]] Run profile_dumps(const std::vector<std::filesystem::path>& paths,
                                const DumpOptions& options, const Execution& execution = {});

}  // namespace headscope
