#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "headscope/clip.h"
#include "headscope/figure.h"
#include "headscope/run.h"
#include "headscope/table.h"

namespace headscope {

/// They play side by side.
using NamedClips = std::vector<std::pair<std::string, Clip>>;

/// A titled section at the top of the page, such as a sweep's table and heatmap.
struct ReportPart {
  using Item = std::variant<std::string, Table, Figure, NamedClips>;

  std::string title;
  std::vector<Item> items;
};

struct ReportOptions {
  std::string title = {};
  const Run* against = nullptr;  ///< Run B of a comparison.
  std::string against_name = {};
  std::optional<Clip> frames = {};  ///< The video, to show under maps and zones.
  std::vector<ReportPart> parts = {};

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
