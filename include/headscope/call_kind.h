// An attention call without its values: what decides whether a kernel can take it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "headscope/neighborhood.h"

namespace headscope {

/// What is special about a call of neighborhood attention.
struct WindowKind {
  int64_t shortest_side = 3;  ///< Of the window, once it has shrunk to the grid.
  bool has_key_bound = false;
  bool fits_cute_dsl = true;  ///< As that package says of the shape.
  int64_t lines = 1;          ///< Frames times rows.
  int64_t batch_heads = 1;    ///< Batch rows times heads.
};

/// All in a call that the choice of an engine or a backend depends on.
struct CallKind {
  DType dtype = DType::kBFloat16;
  bool mixes_dtypes = false;
  int64_t head_size = 128;
  int64_t value_size = 128;
  std::optional<DType> mask = {};
  bool causal = false;
  bool is_square = true;  ///< As many queries as keys; only then do all agree on what causal means.
  int64_t batch = 1;
  std::optional<WindowKind> window = {};

  [[nodiscard]] static CallKind of(const AttentionInput& input);
  [[nodiscard]] static CallKind of(const NeighborhoodInput& input);
};

/// Why the cuda engine cannot take this call on any GPU, as a phrase that follows its name.
[[nodiscard]] std::optional<std::string> cuda_coverage_gap(const CallKind& call);

}  // namespace headscope
