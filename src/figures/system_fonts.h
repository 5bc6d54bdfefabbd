#pragma once

#include <memory>

#include "figures/font_file.h"
#include "figures/scripts.h"

namespace headscope {

/// Font files or folders to use in place of the system's, split as in PATH.
inline constexpr const char* kFontsVariable = "HEADSCOPE_FONTS";

/// The installed font that is best for a character, or null if none has it. The first call looks
/// through the font folders.
[[nodiscard]] std::shared_ptr<const Font> system_font_for(char32_t code, Language language);

}  // namespace headscope
