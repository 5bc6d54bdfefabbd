// Times the CPU kernel alone, for use with a profiler. `make bench` has the ratios to PyTorch.
#include <benchmark/benchmark.h>

#include <cstdint>
#include <random>

#include "headscope/profile.h"

namespace hs = headscope;

namespace {

constexpr int64_t kHeadSize = 128;

struct Problem {
  hs::TokenLayout layout;
  int64_t keys;
  int64_t heads;
};

constexpr Problem kSmall{{16, 11, 20}, 3520, 32};
constexpr Problem kLarge{{16, 22, 40}, 14080, 4};
constexpr Problem kText{{16, 22, 40}, 1024, 32};

enum class Work { kProfile, kSampled, kAttention, kBoth };

hs::Tensor random_tokens(int64_t tokens, int64_t heads, std::mt19937& random) {
  hs::Tensor tensor(hs::DType::kFloat32, {1, tokens, heads, kHeadSize});
  std::uniform_real_distribution<float> uniform(-1.7F, 1.7F);
  for (float& value : tensor.values<float>()) {
    value = uniform(random);
  }
  return tensor;
}

void kernel(benchmark::State& state, Problem problem, Work work) {
  std::mt19937 random(0);
  const hs::Tensor q = random_tokens(problem.layout.tokens(), problem.heads, random);
  const hs::Tensor k = random_tokens(problem.keys, problem.heads, random);
  const hs::Tensor v = random_tokens(problem.keys, problem.heads, random);
  const hs::AttentionInput input{.q = q.view(), .k = k.view(), .v = v.view()};
  hs::ProfileOptions options{.layout = problem.layout};
  if (work == Work::kSampled) options.sample = 256;

  while (state.KeepRunning()) {
    if (work == Work::kAttention) {
      benchmark::DoNotOptimize(hs::attention(input));
    } else if (work == Work::kBoth) {
      benchmark::DoNotOptimize(hs::attention_with_profile(input, options));
    } else {
      benchmark::DoNotOptimize(hs::profile(input, options));
    }
  }
  const int64_t products = work == Work::kAttention || work == Work::kBoth ? 2 : 1;
  const int64_t pairs = options.sample.value_or(input.queries()) * problem.keys * problem.heads;
  state.counters["FLOP/s"] = {static_cast<double>(2 * products * pairs * kHeadSize),
                              benchmark::Counter::kIsIterationInvariantRate};
}

#define KERNEL_BENCHMARK(name, problem, work) \
  BENCHMARK_CAPTURE(kernel, name, problem, work)->UseRealTime()->Unit(benchmark::kMillisecond)

KERNEL_BENCHMARK(small_profile, kSmall, Work::kProfile);
KERNEL_BENCHMARK(small_both, kSmall, Work::kBoth);
KERNEL_BENCHMARK(large_profile, kLarge, Work::kProfile);
KERNEL_BENCHMARK(large_sampled, kLarge, Work::kSampled);
KERNEL_BENCHMARK(large_attention, kLarge, Work::kAttention);
KERNEL_BENCHMARK(large_both, kLarge, Work::kBoth);
KERNEL_BENCHMARK(text_profile, kText, Work::kProfile);
KERNEL_BENCHMARK(text_both, kText, Work::kBoth);

}  // namespace

BENCHMARK_MAIN();
