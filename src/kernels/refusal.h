// The requirements that kernels share. Each gives the reason why a call does not meet it, if any.
#pragma once

#include <fmt/format.h>

#include <optional>
#include <string>

#include "headscope/call_kind.h"

namespace headscope {

struct RefusalReason {
  std::string phrase;  ///< It follows the kernel's name: "takes no mask".
  bool is_for_mask = false;
};

using Refusal = std::optional<RefusalReason>;

inline Refusal refused(std::string phrase) {
  return RefusalReason{std::move(phrase)};
}

inline std::optional<std::string> phrase_of(const Refusal& reason) {
  return reason ? std::optional(reason->phrase) : std::nullopt;
}

inline Refusal unless(bool holds, std::string phrase) {
  return holds ? Refusal() : refused(std::move(phrase));
}

inline Refusal first_of(std::initializer_list<Refusal> refusals) {
  for (const Refusal& one : refusals) {
    if (one) return one;
  }
  return {};
}

inline Refusal needs_one_dtype(const CallKind& call) {
  return unless(!call.mixes_dtypes, "needs q, k and v of one dtype");
}

inline Refusal needs_16_bits(const CallKind& call) {
  return first_of({unless(size_of(call.dtype) == 2,
                          fmt::format("takes float16 or bfloat16, not {}", name_of(call.dtype))),
                   needs_one_dtype(call)});
}

inline Refusal needs_head_size(const CallKind& call, int64_t largest) {
  return first_of({unless(call.head_size % 8 == 0 && call.head_size <= largest,
                          fmt::format("takes head sizes up to {} in steps of 8, not {}", largest,
                                      call.head_size)),
                   unless(call.value_size == call.head_size, "needs v of the head size of q")});
}

[[nodiscard]] Refusal needs_cuda_coverage(const CallKind& call);

}  // namespace headscope
