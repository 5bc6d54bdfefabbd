#pragma once

#include <string>
#include <string_view>

#include "headscope/recorder.h"

namespace headscope {

/// Adds the capture's settings and Headscope's version to a host's JSON description of its model.
[[nodiscard]] std::string describe_capture(std::string_view host_info,
                                           const CaptureOptions& options);

[[nodiscard]] std::string merge_info(std::string_view info, std::string_view more);

}  // namespace headscope
