// What the CPU engine promises besides its numbers.
#include <atomic>
#include <cmath>
#include <set>
#include <thread>

#if defined(__linux__)
#include <sys/mman.h>
#endif

#include "cases.h"
#include "core/convert.h"
#include "core/numbers.h"
#include "core/thread_team.h"
#include "support.h"

namespace headscope::testing {
namespace {

Case self_attention(TokenLayout layout, int64_t heads) {
  Case spec;
  spec.heads = heads;
  spec.options.layout = layout;
  return spec;
}

TEST(Threads, AnyCountGivesTheSameBits) {
  for (const int64_t heads : {1, 5}) {
    Case spec = self_attention({5, 17, 23, 1, 3}, heads);
    spec.dim = 32;
    const Problem problem(spec);
    const AttentionWithProfile one = attention_with_profile(problem.input(), spec.options, {1});
    for (const int threads : {2, 3, 16}) {
      const AttentionWithProfile many =
          attention_with_profile(problem.input(), spec.options, {threads});
      EXPECT_TRUE(has_same_bits(many.output, one.output));
      expect_same_bits(many.profile, one.profile);
    }
  }
}

TEST(Threads, AllOfATeamWorkAtOnce) {
  ThreadTeam team(3);
  std::atomic<int> running = 0;  // MinGW's std::latch can miss its wake-up.
  std::array<std::thread::id, 3> ids;
  team.run(3, [&](int64_t /*index*/, int worker) {
    ids.at(worker) = std::this_thread::get_id();
    ++running;
    while (running < 3) {
      std::this_thread::yield();
    }
  });
  EXPECT_EQ(std::set(ids.begin(), ids.end()).size(), 3U);
  EXPECT_EQ(ids[0], std::this_thread::get_id());
}

TEST(Threads, OthersTakeBlocksOfASingleHead) {
  Case spec = self_attention({4, 20, 20}, 1);
  spec.dim = 32;
  const Problem problem(spec);
  const auto blocks_of_caller = [&](int threads) {
    int blocks = 0;
    const auto dawdle = [&](double /*share*/) {
      ++blocks;
      std::this_thread::sleep_for(std::chrono::milliseconds(20));
    };
    static_cast<void>(profile(problem.input(), spec.options, {threads, dawdle}));
    return blocks;
  };
  EXPECT_LT(blocks_of_caller(2), blocks_of_caller(1));
}

TEST(Threads, ThrowingFromProgressStopsTheJob) {
  struct Stop {};
  const Case spec = self_attention({4, 20, 20}, 8);
  const Problem problem(spec);
  int calls = 0;
  const auto stop = [&](double /*share*/) {
    ++calls;
    throw Stop();
  };
  EXPECT_THROW(static_cast<void>(profile(problem.input(), spec.options, {2, stop})), Stop);
  EXPECT_EQ(calls, 1);
}

TEST(Slices, GiveTheProfileOfOneCall) {
  for (const std::optional<int64_t> sample :
       {std::optional<int64_t>(), std::optional<int64_t>(30)}) {
    Case spec = self_attention({3, 5, 7, 0, 12}, 2);
    spec.mask = "additive";
    spec.mask_axes = "qk";
    spec.options.sample = sample;
    const Problem problem(spec);
    std::vector<AttentionInput> slices;
    for (const auto& [begin, end] : {std::pair(0, 105), std::pair(105, 106), std::pair(106, 117)}) {
      AttentionInput& slice = slices.emplace_back(problem.input());
      slice.q = slice.q.slice(1, begin, end);
      slice.mask = slice.mask->slice(2, begin, end);
      slice.query_offset = begin;
    }
    expect_close(profile(slices, spec.options), profile(problem.input(), spec.options));
    std::swap(slices[1], slices[2]);
    expect_error([&] { static_cast<void>(profile(slices, spec.options)); },
                 "must follow one another");
  }
}

TEST(NonFinite, SpoilsOnlyItsOwnHead) {
  std::mt19937 random(0);
  const Tensor clean = random_normal({1, 60, 3, 8}, random);
  const ProfileOptions options{.layout = TokenLayout{3, 4, 5}, .sample = 5};
  const Profile expected = profile({clean.view(), clean.view()}, options);
  for (const float poison : {kNaN, kInfinity, -kInfinity}) {
    const Tensor spoiled = convert(clean, DType::kFloat32);
    spoiled.values<float>({0, 17, 1})[3] = poison;
    for (const AttentionInput& input : {AttentionInput{spoiled.view(), clean.view()},
                                        AttentionInput{clean.view(), spoiled.view()}}) {
      const Profile result = profile(input, options);
      EXPECT_EQ(result.non_finite, (std::vector{std::pair(0, 1)}));
      EXPECT_TRUE(is_close(result.metrics[0][1], Tensor::full({kMetricCount}, kNaN)));
      EXPECT_TRUE(has_same_bits(result.metrics[0][2], expected.metrics[0][2]));
      expect_close(result, profile(input, options, {}, Engine::kReference));
    }
  }
}

TEST(Distances, HaveNoSpreadWhenEveryQueryLooksEquallyFar) {
  // Each query attends to the one key that lies diagonally beside it: a spread of exactly 0, which
  // raw second moments in fp32 would miss by 3e-4.
  const TokenLayout layout{2, 6, 6};
  const Tensor tokens = Tensor::full({1, 72, 1, 4}, 0);
  const Tensor mask = Tensor::full({72, 72}, -kInfinity);
  for (int64_t query = 0; query < 72; ++query) {
    const GridPosition at = *layout.position_of(query);
    mask.values<float>({query})[layout.token_at({at.frame, at.row ^ 1, at.column ^ 1})] = 0;
  }
  const Profile result =
      profile({.q = tokens.view(), .k = tokens.view(), .mask = mask.view()}, {layout});
  EXPECT_NEAR(result.metrics.values<float>()[kSpatialDistMean], std::sqrt(2), 1e-6);
  EXPECT_NEAR(result.metrics.values<float>()[kSpatialDistStd], 0, 1e-6);
}

TEST(Sampling, ErrorsMatchTheSpreadOverSeeds) {
  constexpr int kSeeds = 200;
  Case spec = self_attention({6, 8, 10}, 1);
  spec.scale = 0.5;
  const Problem problem(spec);
  const Tensor truth = profile(problem.input(), spec.options).metrics;
  std::array<double, kMetricCount> squared_misses{};
  std::array<double, kMetricCount> squared_errors{};
  spec.options.sample = 96;
  for (spec.options.seed = 0; spec.options.seed < kSeeds; ++spec.options.seed) {
    const Profile sampled = profile(problem.input(), spec.options);
    for (int metric = 0; metric < kMetricCount; ++metric) {
      const double miss = sampled.metrics.values<float>()[metric] - truth.values<float>()[metric];
      squared_misses.at(metric) += miss * miss;
      squared_errors.at(metric) += std::pow(sampled.errors->values<float>()[metric], 2);
    }
  }
  for (int metric = 0; metric < kMetricCount; ++metric) {
    if (metric == kExtra) continue;  // Always 0 here.
    const double ratio = std::sqrt(squared_errors.at(metric) / squared_misses.at(metric));
    EXPECT_GT(ratio, 0.75) << kMetrics.at(metric).name;
    EXPECT_LT(ratio, 1.6) << kMetrics.at(metric).name;
  }
}

TEST(Sampling, GivesEveryFrameItsShare) {
  Case spec = self_attention({8, 6, 10}, 1);
  spec.options.sample = 40;
  const Problem problem(spec);
  const Tensor focus = profile(problem.input(), spec.options).query_map;
  for (int frame = 0; frame < 8; ++frame) {
    const std::span<float> values = focus.values<float>().subspan(frame * 60, 60);
    EXPECT_EQ(std::count_if(values.begin(), values.end(), [](float x) { return !std::isnan(x); }),
              5);
  }
}

#if defined(__linux__)
TEST(Views, WorkWithOffsetsPastFourGigaElements) {
  constexpr int64_t kTokens = 40;
  constexpr int64_t kStride = int64_t{1} << 27;  // The last token lies past 2^32 elements.
  constexpr size_t kBytes = kTokens * kStride * sizeof(uint16_t);
  void* sparse = mmap(nullptr, kBytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (sparse == MAP_FAILED) GTEST_SKIP() << "cannot reserve 10 GB of address space";

  Case spec = self_attention({2, 4, 5}, 2);
  spec.dtype = DType::kBFloat16;
  spec.mask = "additive";
  spec.mask_axes = "qk";
  const Problem problem(spec);
  AttentionInput far = problem.input();
  auto* next = static_cast<std::byte*>(sparse);
  const auto spread = [&](TensorView& view, int axis) {
    const int64_t bytes = view.strides[axis] * size_of(view.dtype);
    for (int64_t token = 0; token < kTokens; ++token) {
      std::copy_n(view.address({}) + token * bytes, bytes,
                  next + token * kStride * size_of(view.dtype));
    }
    view.data = std::exchange(next, next + bytes);
    view.strides[axis] = kStride;
  };
  spread(far.q, 1);
  spread(far.k, 1);
  spread(*far.v, 1);
  spread(*far.mask, 2);

  const AttentionWithProfile expected = attention_with_profile(problem.input(), spec.options);
  const AttentionWithProfile actual = attention_with_profile(far, spec.options);
  EXPECT_TRUE(has_same_bits(actual.output, expected.output));
  expect_same_bits(actual.profile, expected.profile);
  munmap(sparse, kBytes);
}
#endif

}  // namespace
}  // namespace headscope::testing
