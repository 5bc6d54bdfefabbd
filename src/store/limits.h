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

/// Lists are stored once or as ranges, so a small file can stand for many: heads of all records,
/// and blocks and heads of all guidance traces.
inline constexpr int64_t kRecordedHeads = 100'000'000;
inline constexpr int64_t kTraceEntries = 8'000'000;

}  // namespace headscope::limits
