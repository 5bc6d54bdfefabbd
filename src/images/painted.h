#pragma once

#include "headscope/clip.h"

/// Finds the painted part of a mask, whichever tool made it. Frames come out as [height, width, 1],
/// in which 1 is painted.
namespace headscope {

/// For a zone: the opaque part of a cut-out, and otherwise the bright part. A mask that does not
/// run from black to white is made to, unless `threshold` was chosen to suit it as it is.
[[nodiscard]] Clip painted_zone(const Clip& mask, double threshold);

/// For a reference, where a grey is a weight. Only a label image is changed.
[[nodiscard]] Clip painted_weights(const Clip& mask);

}  // namespace headscope
