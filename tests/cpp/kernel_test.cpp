// The CPU engine against the float64 reference and the goldens, on every instruction set.
#include "cases.h"
#include "core/numbers.h"
#include "store/run_format.h"
#include "store/safetensors.h"
#include "support.h"

namespace headscope::testing {
namespace {

void check_against_reference(const Case& spec, unsigned seed) {
  const Problem problem(spec, seed);
  const AttentionInput& input = problem.input();
  const AttentionWithProfile expected =
      attention_with_profile(input, spec.options, {}, Engine::kReference);
  ASSERT_TRUE(expected.profile.non_finite.empty());
  const auto check = [&] {
    const AttentionWithProfile fused = attention_with_profile(input, spec.options);
    EXPECT_TRUE(is_close(fused.output, expected.output, output_tolerance(spec.dtype)));
    expect_close(fused.profile, expected.profile);
    EXPECT_TRUE(has_same_bits(attention(input), fused.output));
    expect_same_bits(profile(input, spec.options), fused.profile);
  };
  for_each_instruction_set([&] { for_each_pair_unit(spec.dtype, check); });
}

class CaseTable : public ::testing::TestWithParam<Case> {};

TEST_P(CaseTable, MatchesReference) {
  check_against_reference(GetParam(), 0);
}

TEST_P(CaseTable, MatchesReferenceInBFloat16) {
  Case spec = GetParam();
  spec.dtype = DType::kBFloat16;
  check_against_reference(spec, 1);
}

INSTANTIATE_TEST_SUITE_P(Kernel, CaseTable, ::testing::ValuesIn(load_cases()),
                         [](const auto& info) { return info.param.name; });

TEST(Kernel, RandomShapesMatchReference) {
  for (unsigned seed = 0; seed < 200; ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    std::mt19937 random(seed);
    check_against_reference(random_case(random), seed);
  }
}

TEST(Kernel, StaysExactAtFullSize) {
  Case spec;
  spec.heads = 1;
  spec.dim = 128;
  spec.scale = 0.3;
  spec.options = {.layout = TokenLayout{16, 22, 40}, .sample = 64};
  const Problem problem(spec);
  const Profile expected = profile(problem.input(), spec.options, {}, Engine::kReference);
  for_each_instruction_set([&] { expect_close(profile(problem.input(), spec.options), expected); });
}

TEST(Comparison, FailsOnNaN) {
  EXPECT_FALSE(is_close(Tensor::full({1}, kNaN), Tensor::full({1}, 0)));
  EXPECT_FALSE(is_close(Tensor::full({1}, 0), Tensor::full({1}, kNaN)));
  EXPECT_FALSE(is_close(Tensor::full({1}, 0.001F), Tensor::full({1}, 0)));
}

void check_golden(const SafetensorsFile& file, Engine engine) {
  AttentionInput input{file.tensor("q").view(), file.tensor("k").view(), file.tensor("v").view()};
  if (file.contains("mask")) input.mask = file.tensor("mask").view();
  const auto layout = run_format::layout_from_json(parse_json(file.metadata().at("config")));
  const auto [output, result] = attention_with_profile(input, {.layout = layout}, {}, engine);

  Profile expected = result;
  expected.key_map = file.tensor("expected.key_map");
  expected.query_map = file.tensor("expected.query_map");
  expected.metrics = Tensor(DType::kFloat32, result.metrics.shape());
  for (int metric = 0; metric < kMetricCount; ++metric) {
    const Tensor values = file.tensor("expected." + std::string(kMetrics.at(metric).name));
    for (int head = 0; head < input.heads(); ++head) {
      expected.metrics.values<float>({0, head})[metric] = values.values<const float>()[head];
    }
  }
  expect_close(result, expected);
  EXPECT_TRUE(is_close(output, file.tensor("expected.out")));
}

TEST(Kernel, MatchesGoldens) {
  const std::optional<std::filesystem::path> folder = golden_folder();
  if (!folder) GTEST_SKIP() << kNoGoldens;
  for (const char* name : {"profile_plain.safetensors", "profile_masked.safetensors"}) {
    SCOPED_TRACE(name);
    const SafetensorsFile file(*folder / name);
    check_golden(file, Engine::kReference);
    for_each_instruction_set([&] { check_golden(file, Engine::kCpu); });
  }
}

}  // namespace
}  // namespace headscope::testing
