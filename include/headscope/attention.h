#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "headscope/execution.h"
#include "headscope/tensor.h"

namespace headscope {

inline constexpr int64_t kMaxHeadSize = 256;

/// Adds queries[q] * keys[k] to the scores of some heads of one batch row, with no array of all
/// pairs. One of the two holds only 0 and 1. The other may hold -infinity, which times 0 is 0.
struct BiasTerm {
  int64_t row = 0;
  std::vector<int> heads;
  Tensor queries;  ///< fp32, for each query of the call.
  Tensor keys;     ///< fp32, for each key.
};

/// One call of softmax(scale * q.k + mask) v. The tensors are [batch, tokens, heads, dim]; k and v
/// may have fewer heads than q, each then serving a group of neighbouring query heads.
struct AttentionInput {
  TensorView q;
  TensorView k;
  std::optional<TensorView> v = {};

  /// Boolean (true keeps) or additive. Broadcasts to [batch, heads, queries, keys].
  std::optional<TensorView> mask = {};

  /// For a mask stored as its distinct rows: the row that each query uses.
  std::span<const int32_t> mask_row_of_query = {};

  std::optional<double> scale = {};  ///< 1/sqrt(dim) if not given.
  bool causal = false;               ///< A query sees no key after its own position.

  /// Set when q is a slice of a self-attention's queries: the position of its first one.
  std::optional<int64_t> query_offset = {};

  std::vector<BiasTerm> bias = {};  ///< Added to the mask.

  [[nodiscard]] int64_t batch() const { return q.shape[0]; }
  [[nodiscard]] int64_t queries() const { return q.shape[1]; }
  [[nodiscard]] int64_t keys() const { return k.shape[1]; }
  [[nodiscard]] int heads() const { return static_cast<int>(q.shape[2]); }
  [[nodiscard]] int64_t head_size() const { return q.shape[3]; }
  [[nodiscard]] int64_t value_size() const { return v ? v->shape[3] : 0; }
  [[nodiscard]] int key_head(int head) const;
  [[nodiscard]] double effective_scale() const;

  /// The mask with all four axes, those that broadcast having stride 0.
  [[nodiscard]] std::optional<TensorView> broadcast_mask() const;

  /// Throws UsageError for shapes, dtypes or values that do not fit together.
  void validate() const;
};

/// Views [batch, tokens, heads * dim] as [batch, tokens, heads, dim]; a 4-D tensor is checked
/// against `num_heads` and returned as it is. `name` is for error messages.
[[nodiscard]] TensorView split_heads(const TensorView& tensor, std::optional<int64_t> num_heads,
                                     std::string_view name);

enum class Engine {
  kCpu,        ///< Vectorised, on all cores.
  kReference,  ///< Plain float64: slow, and the meaning of the others.
  kCuda        ///< Copies the tensors to the first GPU, and waits for the result.
};

/// The output, [batch, queries, heads, value dim] in the dtype of q.
[[nodiscard]] Tensor attention(const AttentionInput& input, const Execution& execution = {},
                               Engine engine = Engine::kCpu);

/// The attention weights of one head, for the queries and keys listed: fp32 [batch, queries, keys].
[[nodiscard]] Tensor attention_weights(const AttentionInput& input, int head,
                                       std::span<const int> queries, std::span<const int> keys,
                                       const Execution& execution = {});

/// The instruction set that the CPU engine uses on this machine, such as "AVX2".
[[nodiscard]] std::string_view cpu_instruction_set();

}  // namespace headscope
