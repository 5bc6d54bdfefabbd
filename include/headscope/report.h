#pragma once

#include <filesystem>
#include <string_view>

#include "headscope/run.h"

namespace headscope {

/// Writes one HTML file that works offline, with a blocks x heads heatmap of each metric.
void write_report(const Run& run, const std::filesystem::path& path, std::string_view title = {});

}  // namespace headscope
