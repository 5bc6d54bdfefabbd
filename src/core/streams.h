#pragma once

#include "headscope/site.h"

/// What a stream's name tells of its tokens. Code asks this, and not which stream it is.
namespace headscope {

enum class TokenKind { kUnknown, kVideo, kAudio, kText };

struct StreamKind {
  TokenKind queries = TokenKind::kUnknown;
  TokenKind keys = TokenKind::kUnknown;
  bool is_self = false;  ///< Whether queries and keys are one sequence.
};

[[nodiscard]] StreamKind kind_of(Stream stream);

/// Only LTX-2's do. Of any other, the segments of a stage tell.
[[nodiscard]] inline bool names_its_tokens(Stream stream) {
  return kind_of(stream).queries != TokenKind::kUnknown;
}

[[nodiscard]] inline bool is_built_in(Stream stream) {
  return static_cast<size_t>(stream) < kStreamNames.size();
}

}  // namespace headscope
