// The cuda engine against the float64 reference. It is linked twice: to the emulator, and to CUDA.
#include <cstring>

#include "cases.h"
#include "core/convert.h"
#include "core/numbers.h"
#include "support.h"

namespace headscope::testing {
namespace {

class Cuda : public ::testing::Test {
 protected:
  void SetUp() override {
    if (const auto fault = survey_gpus().fault) GTEST_SKIP() << *fault;
  }
};

/// The same case in a dtype and a head size that the kernels have.
Case covered(Case spec, DType dtype, int64_t dim) {
  if (size_of(spec.dtype) != 2) spec.dtype = dtype;
  if (spec.scale) *spec.scale *= std::sqrt(static_cast<double>(spec.dim) / dim);
  spec.dim = spec.value_dim = dim;
  return spec;
}

void check_on_gpu(const Case& spec, unsigned seed = 0) {
  SCOPED_TRACE(std::string(name_of(spec.dtype)) + ", head size " + std::to_string(spec.dim));
  const Problem problem(spec, seed);
  const AttentionInput& input = problem.input();
  const auto expected = attention_with_profile(input, spec.options, {}, Engine::kReference);
  const auto fused = attention_with_profile(input, spec.options, {}, Engine::kCuda);
  EXPECT_TRUE(is_close(fused.output, expected.output, output_tolerance(spec.dtype)));
  expect_close(fused.profile, expected.profile);
  expect_close(profile(input, spec.options, {}, Engine::kCuda), expected.profile);
}

class CudaCaseTable : public Cuda, public ::testing::WithParamInterface<Case> {};

TEST_P(CudaCaseTable, MatchesReference) {
  check_on_gpu(covered(GetParam(), DType::kBFloat16, 128));
  check_on_gpu(covered(GetParam(), DType::kFloat16, 64));
}

INSTANTIATE_TEST_SUITE_P(Cuda, CudaCaseTable, ::testing::ValuesIn(load_cases()),
                         [](const auto& info) { return info.param.name; });

TEST_F(Cuda, RandomShapesMatchReference) {
  for (unsigned seed = 0; seed < 30; ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    std::mt19937 random(seed);
    check_on_gpu(covered(random_case(random), DType::kBFloat16, seed % 2 == 0 ? 64 : 128), seed);
  }
}

TEST_F(Cuda, MasksWorkWithTwoBandsOfQueries) {
  Case spec{.heads = 1, .queries = 600, .keys = 70, .mask = "dead_queries", .mask_axes = "qk"};
  spec.options.probes["many"] = IndexList("2-", "key");
  check_on_gpu(covered(spec, DType::kFloat16, 64));
}

TEST_F(Cuda, StaysExactAtFullSize) {
  Case spec{.heads = 1, .dim = 128, .dtype = DType::kBFloat16, .scale = 0.3};
  spec.options = {.layout = TokenLayout{16, 22, 40}, .sample = 64};
  const Problem problem(spec);
  expect_close(profile(problem.input(), spec.options, {}, Engine::kCuda),
               profile(problem.input(), spec.options, {}, Engine::kReference));
}

TEST_F(Cuda, SlicesGiveTheProfileOfTheWhole) {
  Case spec{.dim = 64, .dtype = DType::kBFloat16, .causal = true};
  spec.options.layout = TokenLayout{3, 5, 7};
  const Problem problem(spec);
  std::vector<AttentionInput> slices;
  for (const auto& [begin, end] : {std::pair(0, 1), {1, 70}, {70, 105}}) {
    slices.push_back(problem.input());
    slices.back().q = problem.input().q.slice(1, begin, end);
    slices.back().query_offset = begin;
  }
  for (const std::optional<int64_t> sample : {std::optional<int64_t>(), {5}}) {
    spec.options.sample = sample;
    expect_close(profile(slices, spec.options, {}, Engine::kCuda),
                 profile(problem.input(), spec.options, {}, Engine::kReference));
  }
}

TEST_F(Cuda, NonFiniteInputSpoilsOnlyItsHead) {
  const Case spec{.heads = 3,
                  .keys = 70,
                  .dim = 64,
                  .dtype = DType::kBFloat16,
                  .mask = "additive",
                  .mask_axes = "hqk"};
  for (const float poison : {kNaN, kInfinity, -kInfinity}) {
    for (const char tensor : {'q', 'k', 'm'}) {
      const Problem problem(spec);
      const AttentionInput& input = problem.input();
      const std::byte* place = tensor == 'm'
                                   ? input.mask->address({0, 1, 66, 2})
                                   : (tensor == 'q' ? input.q : input.k).address({0, 66, 1});
      store_floats({&poison, 1}, spec.dtype, const_cast<std::byte*>(place));
      const Profile result = profile(input, {}, {}, Engine::kCuda);
      EXPECT_EQ(result.non_finite.size(), tensor == 'm' && poison < 0 ? 0 : 1);
      expect_close(result, profile(input, {}, {}, Engine::kReference));
    }
  }
}

TEST_F(Cuda, RefusesWhatItDoesNotCover) {
  const Problem problem({.keys = 4, .dim = 32, .dtype = DType::kFloat16});
  expect_error([&] { static_cast<void>(attention(problem.input(), {}, Engine::kCuda)); },
               "head sizes 64 and 128, not 32");
}

TEST_F(Cuda, PassesItsSelfCheck) {
  EXPECT_LT(check_engine(Engine::kCuda), kTolerance);
}

}  // namespace
}  // namespace headscope::testing
