#pragma once

#include <optional>
#include <random>
#include <string>
#include <vector>

#include "headscope/profile.h"

namespace headscope::testing {

/// One line of tests/cases.json, which the Python tests read too. docs/development.md has the
/// fields.
struct Case {
  std::string name;
  int64_t batch = 1;
  int64_t heads = 2;
  int64_t kv_heads = 0;  ///< 0: as many as `heads`.
  int64_t queries = 0;   ///< 0: as many as `keys`.
  int64_t keys = 0;      ///< 0: the layout's tokens.
  int64_t dim = 16;
  int64_t value_dim = 0;  ///< 0: `dim`.
  DType dtype = DType::kFloat32;
  std::string memory = "plain";
  std::string mask;
  std::string mask_axes;
  std::optional<double> scale;
  bool causal = false;
  std::optional<int64_t> query_offset;
  ProfileOptions options;
};

[[nodiscard]] std::vector<Case> load_cases();
[[nodiscard]] Case random_case(std::mt19937& random);

/// A case's random tensors, and the call that views them.
class Problem {
 public:
  explicit Problem(Case spec, unsigned seed = 0);

  [[nodiscard]] const AttentionInput& input() const { return input_; }

 private:
  TensorView make_operand(int64_t tokens, int64_t heads, int64_t dim);
  TensorView make_mask();

  Case spec_;
  std::mt19937 random_;
  std::vector<Tensor> memory_;
  AttentionInput input_;
};

}  // namespace headscope::testing
