#pragma once

#include <string>
#include <string_view>

#include "headscope/clip.h"

namespace headscope {

/// The ClipDecoder of programs that set none. Throws FormatError for all but still PNG and JPEG.
[[nodiscard]] Clip decode_png_or_jpeg(std::string_view content, const std::string& name);

}  // namespace headscope
