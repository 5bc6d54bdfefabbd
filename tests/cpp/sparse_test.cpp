// Sparse attention against the float64 reference, on every instruction set.
#include <algorithm>
#include <cmath>

#include "core/convert.h"
#include "support.h"

namespace headscope::testing {
namespace {

/// Tokens scattered about some centres, so that each query attends to few key blocks.
struct Clustered {
  Clustered(int64_t queries, int64_t keys, int64_t size, int64_t value_size, int64_t clusters = 6) {
    std::mt19937 random(0);
    const Tensor centres = random_normal({clusters, size}, random);
    const auto scattered = [&](int64_t count) {
      Tensor tokens = random_normal({1, count, 1, size}, random);
      for (int64_t token = 0; token < count; ++token) {
        const auto centre =
            centres.values<const float>({static_cast<int64_t>(random() % clusters)});
        const std::span<float> own = tokens.values<float>({0, token});
        std::ranges::transform(own, centre, own.begin(),
                               [](float noise, float mean) { return 0.4F * noise + 1.3F * mean; });
      }
      return tokens;
    };
    q = scattered(queries);
    k = scattered(keys);
    v = random_normal({1, keys, 1, value_size}, random);
  }

  [[nodiscard]] Clustered as(DType dtype) const {
    Clustered converted = *this;
    for (Tensor* tensor : {&converted.q, &converted.k, &converted.v}) {
      *tensor = convert(*tensor, dtype);
    }
    return converted;
  }

  [[nodiscard]] AttentionInput input() const { return {q.view(), k.view(), v.view()}; }

  Tensor q;
  Tensor k;
  Tensor v;
};

double error_of(const Tensor& actual, const Tensor& exact) {
  double errors = 0;
  double squares = 0;
  for (int64_t i = 0; i < exact.size(); ++i) {
    errors += std::pow(actual.values<const float>()[i] - exact.values<const float>()[i], 2);
    squares += std::pow(exact.values<const float>()[i], 2);
  }
  return std::sqrt(errors / squares);
}

void expect_in_budget(const AttentionInput& input, const Tensor& exact) {
  for (const double budget : {0.02, 0.1}) {
    const auto [output, report] = sparse_attention(input, {.budget = budget});
    const double error = error_of(convert(output, DType::kFloat32), exact);
    EXPECT_GT(error, 0.5 * budget);
    EXPECT_LT(error, 1.4 * budget);
    EXPECT_NEAR(report.error.values<const float>()[0], error, 0.3 * error);
    EXPECT_LT(report.density.values<const float>()[0], 0.6);
  }
}

TEST(Sparse, KeepsToItsBudgetAndKnowsItsError) {
  const Clustered problem(1100, 2077, 13, 21);
  const Tensor exact = attention(problem.input(), {}, Engine::kReference);
  for_each_instruction_set([&] { expect_in_budget(problem.input(), exact); });
}

// The head sizes fill a part of one tile, and a part of a second.
TEST(Sparse, DoesSoWithEveryBfloat16Unit) {
  for (const int64_t size : {13, 37}) {
    const Clustered problem = Clustered(1100, 2077, size, 21).as(DType::kBFloat16);
    const Tensor exact = attention(problem.as(DType::kFloat32).input(), {}, Engine::kReference);
    for_each_instruction_set([&] {
      for_each_pair_unit(DType::kBFloat16, [&] { expect_in_budget(problem.input(), exact); });
    });
  }
}

// Clusters of about a block's size leave stray keys in blocks whose summaries do not show them.
TEST(Sparse, KeepsToItsBudgetWhereSummariesMislead) {
  const Clustered problem(1100, 2077, 13, 21, 40);
  const Tensor exact = attention(problem.input(), {}, Engine::kReference);
  for (const double budget : {0.02, 0.1}) {
    EXPECT_LT(error_of(sparse_attention(problem.input(), {.budget = budget}).output, exact),
              1.4 * budget);
  }
}

TEST(Sparse, HasTheSameBitsForAnyNumberOfThreads) {
  for (const DType dtype : {DType::kFloat32, DType::kBFloat16}) {
    const Clustered problem = Clustered(1100, 2077, 16, 16).as(dtype);
    const auto with = [&](int threads) { return sparse_attention(problem.input(), {}, {threads}); };
    for_each_pair_unit(dtype, [&] {
      EXPECT_TRUE(has_same_bits(with(1).output, with(3).output));
      EXPECT_TRUE(has_same_bits(with(1).report.error, with(3).report.error));
    });
  }
}

TEST(Sparse, IsAnEditThatOthersStackOn) {
  const Clustered problem(2077, 2077, 16, 16);
  Steering steering({{.targets = "0:0", .vo = 2}, {.kind = EditKind::kSparse, .targets = "all"}},
                    {Stream::kSelf});
  const auto at_step = [&](int step) {
    steering.begin_forward({.step = step, .steps = 10});
    return convert(steering.attend(Stream::kSelf, 0, problem.input()), DType::kFloat32, 0.5F);
  };
  EXPECT_TRUE(has_same_bits(at_step(1), attention(problem.input())));
  EXPECT_TRUE(has_same_bits(at_step(2), sparse_attention(problem.input()).output));
}

}  // namespace
}  // namespace headscope::testing
