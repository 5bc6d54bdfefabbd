#pragma once

#include <array>

#include "headscope/pixels.h"
#include "headscope/roles.h"

namespace headscope {

/// From Okabe and Ito's palette, which colour-blind readers can tell apart.
inline constexpr std::array<Colour, kRoleNames.size()> kRoleColours = {
    {{86, 180, 233}, {230, 159, 0}, {204, 121, 167}, {0, 158, 115}, {214, 218, 225}}};

}  // namespace headscope
