#pragma once

#include <vector>

#include "analysis/head_set.h"
#include "headscope/maps.h"

namespace headscope {

/// Where words are looked for, unless a stream is chosen.
inline const std::vector<Stream> kWordStreams = {Stream::kVideoText, Stream::kCross,
                                                 Stream::kAudioText};

/// Whether a stream's name asks for the attention on the prompt, whichever stream has that.
[[nodiscard]] bool asks_for_text(const std::optional<std::string>& stream);

/// With such a name replaced by that of the run's stream: a cross-attention or a joint sequence.
[[nodiscard]] Selection on_words(const Run& run, Selection selection);

/// The length of the set's longest prompt, or 0 unless that lies in a joint sequence.
[[nodiscard]] int64_t joint_text_length(const HeadSet& set);

/// All the probes of the set's stream, in the order of their keys.
[[nodiscard]] std::vector<Word> probed_words(const HeadSet& set);

/// [words x heads, queries]: each query's attention on each word. If any word has no probe, the
/// set is narrowed to the heads with kept q and k.
[[nodiscard]] Tensor word_masses(HeadSet& set, const std::vector<Word>& words,
                                 const Execution& execution);

}  // namespace headscope
