#pragma once

#include <string>
#include <vector>

#include "headscope/report.h"
#include "store/json.h"

/// Tables, pictures and clips, as the report's page reads them.
namespace headscope::report {

/// Its titles, then its rows.
[[nodiscard]] Json encode_table(const Table& table);

/// A frame of a clip as a data URL, no larger than the page shows it.
[[nodiscard]] std::string encode_frame(const Tensor& frame);

[[nodiscard]] Json encode_parts(const std::vector<ReportPart>& parts);

}  // namespace headscope::report
