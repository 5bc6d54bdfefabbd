#pragma once

#include <string_view>

/// The files that cmake/Embed.cmake builds in.
namespace headscope::embedded {

[[nodiscard]] std::string_view font();
[[nodiscard]] std::string_view report_html();
[[nodiscard]] std::string_view report_css();
[[nodiscard]] std::string_view report_js();

}  // namespace headscope::embedded
