// Steering as a C++ user has it. tests/python/test_edits.py checks each edit's arithmetic.
#include "headscope/steering.h"

#include <gtest/gtest.h>

#include <random>

#include "headscope/error.h"

namespace headscope {
namespace {

class SteeringTest : public ::testing::Test {
 protected:
  static Tensor noise(unsigned seed) {
    std::mt19937 random(seed);
    Tensor tensor(DType::kFloat32, {1, 12, 3, 8});
    std::ranges::generate(tensor.values<float>(),
                          [&] { return std::normal_distribution<float>()(random); });
    return tensor;
  }

  static void expect_same_head(const Tensor& actual, const Tensor& expected, int head) {
    for (int token = 0; token < 12; ++token) {
      EXPECT_TRUE(std::ranges::equal(actual.values<const float>({0, token, head}),
                                     expected.values<const float>({0, token, head})));
    }
  }

  const std::vector<Stream> streams = {Stream::kVideoSelf, Stream::kAudioToVideo};
  const Tensor q = noise(1);
  const Tensor k = noise(2);
  const Tensor v = noise(3);
  const AttentionInput live{q.view(), k.view(), v.view()};
};

TEST_F(SteeringTest, FreezesAndSkipsSomeHeadsAndLeavesTheRest) {
  const AttentionInput earlier{k.view(), q.view(), v.view()};
  Recorder recorder({.keep_qk = "5:0"}, streams, "{}");
  recorder.begin_forward({});
  recorder.record(Stream::kVideoSelf, 5, {&earlier, 1});

  Steering steering({{.kind = EditKind::kFreeze, .targets = "5:0", .source = recorder.run()},
                     {.kind = EditKind::kSkip, .targets = "5:1"}},
                    streams);
  steering.begin_forward({});
  const Tensor output = steering.attend(Stream::kVideoSelf, 5, live);
  expect_same_head(output, attention(earlier), 0);
  expect_same_head(output, v, 1);
  expect_same_head(output, attention(live), 2);
  EXPECT_NO_THROW(steering.finish());
}

TEST_F(SteeringTest, ACrossModalSkipIsLeftToTheModule) {
  Steering steering({{.kind = EditKind::kSkip, .targets = "all", .stream = "audio_to_video"}},
                    streams);
  steering.begin_forward({});
  const SteerPlan plan = steering.plan(shape_of(Stream::kAudioToVideo, 0, {&live, 1}), {0, 12});
  ASSERT_EQ(plan.actions.size(), 1);
  EXPECT_EQ(plan.actions.front().kind, ActionKind::kDropModule);
  EXPECT_TRUE(plan.skips_attention(1, 3));
  EXPECT_THROW(static_cast<void>(steering.attend(Stream::kAudioToVideo, 0, live)), UsageError);
}

TEST_F(SteeringTest, NeedsAForward) {
  Steering steering({{.targets = "0:0", .vo = 0}}, streams);
  EXPECT_THROW(static_cast<void>(steering.attend(Stream::kVideoSelf, 0, live)), UsageError);
  EXPECT_THROW(steering.finish(), UsageError);
}

}  // namespace
}  // namespace headscope
