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

/// Lists are stored once, so a small file can stand for many heads. A real one has 60 bytes of
/// metrics, and is in at most three lists of its record.
inline constexpr int64_t kBytesPerListedHead = 20;

/// Blocks and heads of all guidance traces, which are stored as ranges.
inline constexpr int64_t kTraceEntries = 8'000'000;

}  // namespace headscope::limits
