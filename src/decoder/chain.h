#pragma once

#include <functional>

#include "decoder/projections.h"

namespace headscope::decoding {

/// Decodes one tile of a video. Each layer computes just what the next one's windows reach, so the
/// tile's pixels are exactly those of the whole.
///
/// If it `streams`, the latent's frames enter one at a time, and each flows as far as it can.
/// Otherwise all enter at once, and each layer finishes, and frees its weights, before the next.
void decode_tile(const Checkpoint& checkpoint, const PaddedLatent& padded,
                 std::span<const std::vector<float>> modulations, const Box& tile, bool streams,
                 DecodeContext& decode_context, const std::function<void(const Frame&)>& take);

}  // namespace headscope::decoding
