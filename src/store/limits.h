#pragma once

#include <cstdint>

/// What a file from a stranger may claim. docs/safety.md sets each beside real use.
namespace headscope::limits {

inline constexpr int64_t kHeaderBytes = 32'000'000;
inline constexpr int64_t kNesting = 64;
inline constexpr int64_t kJsonValues = 4'000'000;
inline constexpr int64_t kTensors = 100'000;
inline constexpr int64_t kAxes = 8;
inline constexpr int64_t kTokens = 16'000'000;
inline constexpr int64_t kImagePixels = 64'000'000;
inline constexpr int64_t kImageSide = 32'768;
inline constexpr int64_t kClipFrames = 10'000;
inline constexpr int64_t kClipBytes = 2'000'000'000;
inline constexpr int64_t kRecipeBytes = 500'000'000;

/// Lists are stored once, so a small file can stand for many heads. A real one has 60 bytes of
/// metrics, and is in at most three lists of its record.
inline constexpr int64_t kBytesPerListedHead = 20;

/// Blocks and heads of all guidance traces, which are stored as ranges.
inline constexpr int64_t kTraceEntries = 8'000'000;
inline constexpr int64_t kBlocks = 1'000'000;
inline constexpr int64_t kStreams = 64;

/// A capture keeps within these, so that its header does. Traces past theirs are left out.
inline constexpr int64_t kDescriptionBytes = 4'000'000;
inline constexpr int64_t kTraceBytes = 20'000'000;
inline constexpr int64_t kTraceValues = 3'000'000;
inline constexpr int64_t kWarnings = 1000;

/// A table of metrics has a cell for each head and column, whether its record has the column or
/// not.
inline constexpr int64_t kColumns = 256;
inline constexpr int64_t kSegments = 1000;
inline constexpr int64_t kNameBytes = 64;

/// A label. It leaves room to count on in 32 bits.
inline constexpr int64_t kHighestStep = 1'000'000'000;

}  // namespace headscope::limits
