#pragma once

#include <vector>

#include "analysis/head_set.h"
#include "headscope/maps.h"

namespace headscope {

/// Where words are looked for, unless a stream is chosen.
inline const std::vector<Stream> kWordStreams = {Stream::kVideoText, Stream::kCross,
                                                 Stream::kAudioText};

/// All the probes of the set's stream, in the order of their keys.
[[nodiscard]] std::vector<Word> probed_words(const HeadSet& set);

/// [words x heads, queries]: each query's attention on each word. If any word has no probe, the
/// set is narrowed to the heads with kept q and k.
[[nodiscard]] Tensor word_masses(HeadSet& set, const std::vector<Word>& words,
                                 const Execution& execution);

}  // namespace headscope
