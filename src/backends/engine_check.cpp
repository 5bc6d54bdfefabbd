// Checks a native engine against the float64 reference, on built-in cases.
#include <cmath>
#include <random>

#include "core/convert.h"
#include "core/fail.h"
#include "core/numbers.h"
#include "headscope/backends.h"
#include "kernels/cuda/job.h"

namespace headscope {
namespace {

constexpr double kProfileTolerance = 1e-4;

/// Between them they reach every kernel, whole and ragged tiles, and each way of applying a mask.
struct CheckCase {
  TokenLayout layout;
  std::optional<DType> mask = {};
  std::optional<int64_t> sample = {};
  bool has_few_rows = false;
};

const std::array<CheckCase, 5> kCheckCases = {{{{3, 9, 19, 1, 6}},
                                               {{3, 9, 19, 1, 6}, DType::kFloat32, {}, true},
                                               {{3, 4, 8}},
                                               {{2, 5, 14, 0, 3}, DType::kBool},
                                               {{3, 4, 8}, DType::kFloat32, 40}}};

/// Keys that are kept, then keys with three distinct rows of weights, and then padding.
Tensor mask_of_few_rows(int64_t tokens) {
  constexpr int64_t kRun = 128;
  Tensor mask = Tensor::full({tokens, tokens}, -10000);
  for (int64_t query = 0; query < tokens; ++query) {
    for (int64_t key = 0; key < 2 * kRun; ++key) {
      const auto weight = static_cast<float>((query % 3 + key) % 5);
      mask.values<float>({query})[key] = key < kRun ? 0 : -weight;
    }
  }
  return mask;
}

Tensor noise(const Shape& shape, DType dtype, std::mt19937& random) {
  const Tensor values(DType::kFloat32, shape);
  std::normal_distribution<float> normal;
  for (float& value : values.values<float>()) {
    value = normal(random);
  }
  if (dtype != DType::kBool) return convert(values, dtype);
  Tensor keeps(DType::kBool, shape);
  std::transform(values.values<float>().begin(), values.values<float>().end(),
                 keeps.values<bool>().begin(), [](float value) { return value > -0.5F; });
  return keeps;
}

/// Relative above 1, after both are multiplied by `factor`. Infinite if only one is NaN.
double largest_error(const Tensor& actual, const Tensor& expected, float factor = 1) {
  const Tensor got = convert(actual, DType::kFloat32, factor);
  const Tensor wanted = convert(expected, DType::kFloat32, factor);
  const std::span<const float> values = got.values<const float>();
  double largest = 0;
  for (size_t i = 0; const float want : wanted.values<const float>()) {
    const float value = values[i++];
    if (std::isnan(value) != std::isnan(want)) return kInfinity;
    largest = std::fmax(largest, std::abs(value - want) / std::max(1.0F, std::abs(want)));
  }
  return largest;
}

double profile_error(const Profile& actual, const Profile& expected) {
  const auto keys = static_cast<float>(expected.key_map.shape().back());
  return std::max({largest_error(actual.metrics, expected.metrics),
                   largest_error(actual.key_map, expected.key_map, keys),
                   largest_error(actual.query_map, expected.query_map),
                   largest_error(actual.probes.at("some"), expected.probes.at("some"))});
}

double check_case(const CheckCase& spec, DType dtype, int64_t head_size, Engine engine,
                  int device) {
  std::mt19937 random(0);
  const int64_t tokens = spec.layout.tokens();
  const Shape shape = {1, tokens, tokens > 200 ? 1 : 2, head_size};
  const std::array<Tensor, 4> tensors = {
      noise(shape, dtype, random), noise(shape, dtype, random), noise(shape, dtype, random),
      spec.has_few_rows ? mask_of_few_rows(tokens)
                        : noise({tokens, tokens}, spec.mask.value_or(DType::kBool), random)};
  AttentionInput input{tensors[0].view(), tensors[1].view(), tensors[2].view()};
  if (spec.mask) input.mask = tensors[3].view();
  const ProfileOptions options = {.layout = spec.layout,
                                  .sample = spec.sample,
                                  .probes = {{"some", IndexList("3,10-80", "key")}}};
  const auto run = [&](bool with_output) -> AttentionWithProfile {
    if (engine == Engine::kCuda)
      return cuda::run_from_host({&input, 1}, options, with_output, device);
    if (with_output) return attention_with_profile(input, options, {}, engine);
    return {{}, profile(input, options, {}, engine)};
  };

  const auto expected = attention_with_profile(input, options, {}, Engine::kReference);
  const AttentionWithProfile fused = run(true);
  const double error = std::max(profile_error(fused.profile, expected.profile),
                                profile_error(run(false).profile, expected.profile));
  const double output_error = largest_error(fused.output, expected.output);
  const double rounding = dtype == DType::kBFloat16 ? 0x1p-7 : 0x1p-10;
  if (error > kProfileTolerance || output_error > rounding) {
    fail<Error>("at {}, {}, head size {}, the profile is off by {:.2g} and the output by {:.2g}",
                spec.layout.describe(), name_of(dtype), head_size, error, output_error);
  }
  return error;
}

}  // namespace

double check_engine(Engine engine, int device) {
  double largest = 0;
  for (const DType dtype : {DType::kBFloat16, DType::kFloat16}) {
    for (const int64_t head_size : {64, 128}) {
      for (const CheckCase& spec : kCheckCases) {
        largest = std::max(largest, check_case(spec, dtype, head_size, engine, device));
      }
    }
  }
  return largest;
}

}  // namespace headscope
