#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "headscope/clip.h"
#include "headscope/run.h"

namespace headscope {

struct ReportOptions {
  std::string title = {};
  const Run* against = nullptr;  ///< Run B of a comparison.
  std::string against_name = {};
  std::optional<Clip> frames = {};  ///< The video, to show under maps and zones.

  /// Fewer of these leave more room for maps.
  std::string streams = "all";
  std::string passes = "all";
  std::optional<int> stage = {};

  /// Heads that get per-frame maps first; the room that is left goes to the leading heads.
  std::string targets = {};
  std::string max_size = "30MB";
};

/// Writes one interactive HTML file that works offline.
void write_report(const Run& run, const std::filesystem::path& path,
                  const ReportOptions& options = {}, const Execution& execution = {});

}  // namespace headscope
