// What a backend needs to know of a call to accept or refuse it.
#include "headscope/call_kind.h"

#include <algorithm>

#include "kernels/refusal.h"

namespace headscope {

CallKind CallKind::of(const AttentionInput& input) {
  const DType dtype = input.q.dtype;
  return {.dtype = dtype,
          .mixes_dtypes = input.k.dtype != dtype || (input.v && input.v->dtype != dtype),
          .head_size = input.head_size(),
          .value_size = input.v ? input.value_size() : input.head_size(),
          .mask = input.mask ? std::optional(input.mask->dtype) : std::nullopt,
          .causal = input.causal,
          .is_square = input.queries() == input.keys(),
          .batch = input.batch()};
}

CallKind CallKind::of(const NeighborhoodInput& input) {
  const Shape& shape = input.q.shape;
  const auto [frames, rows, columns] = input.kernel;
  const int64_t shortest_side = std::min({frames, rows, columns, shape[1], shape[2], shape[3]});
  return {.dtype = input.q.dtype,
          .mixes_dtypes = input.k.dtype != input.q.dtype || input.v.dtype != input.q.dtype,
          .head_size = shape[5],
          .value_size = shape[5],
          .window = WindowKind{.shortest_side = shortest_side,
                               .lines = shape[1] * shape[2],
                               .batch_heads = shape[0] * shape[4]}};
}

Refusal needs_cuda_coverage(const CallKind& call) {
  constexpr int64_t kMaxBatch = 65535;  // Of a launch's third axis.
  return first_of({needs_16_bits(call),
                   unless(call.head_size == 64 || call.head_size == 128,
                          fmt::format("takes head sizes 64 and 128, not {}", call.head_size)),
                   needs_head_size(call, 128),
                   unless(call.mask != DType::kFloat64, "takes no float64 mask"),
                   unless(call.batch <= kMaxBatch, "takes at most 65535 batch rows")});
}

std::optional<std::string> cuda_coverage_gap(const CallKind& call) {
  return phrase_of(needs_cuda_coverage(call));
}

}  // namespace headscope
