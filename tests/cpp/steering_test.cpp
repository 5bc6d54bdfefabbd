// Steering as a C++ user has it. tests/python/test_edits.py checks each edit's arithmetic.
#include "headscope/steering.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "headscope/error.h"
#include "headscope/routed_prompt.h"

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

TEST_F(SteeringTest, AReferencesTimeFollowsTheFrameRateOfEachForward) {
  const Edit edit{.kind = EditKind::kReference,
                  .strength = 0.25,
                  .grid = TokenLayout{1, 2, 2},
                  .seconds = std::array{0.0, 0.5}};
  const Stage layouts{.video = TokenLayout{2, 2, 2, 0, 4}};
  const auto output_at = [&](Steering& steering, double fps) {
    steering.begin_forward({.layouts = layouts, .fps = fps});
    const CallShape call = shape_of(Stream::kVideoSelf, 0, {&live, 1});
    AttentionInput weighted = live;
    weighted.bias = steering.reference_terms(call, {0, 12});
    return attention(weighted);
  };
  Steering used({edit}, streams);
  Steering fresh({edit}, streams);
  const Tensor slow = output_at(used, 2);
  const Tensor fast = output_at(fresh, 24);
  EXPECT_FALSE(std::ranges::equal(slow.values<const float>(), fast.values<const float>()));
  expect_same_head(output_at(used, 24), fast, 0);
}

TEST_F(SteeringTest, AReferenceNamesABlockThatHidItsAttentionInAnyModel) {
  for (const Stream stream : {Stream::kVideoSelf, Stream::kSelf}) {
    Steering steering({{.kind = EditKind::kReference, .strength = 0.25}}, {stream});
    steering.begin_forward({.layouts = {.video = TokenLayout{1, 2, 3, 0, 6}}});
    static_cast<void>(steering.attend(stream, 0, live));
    steering.add_hidden(stream, 1, "a patch");
    EXPECT_THROW(steering.end_forward({{stream, 0}, {stream, 1}}), UsageError);
  }
}

TEST_F(SteeringTest, ARoutedPromptHidesItsPhraseOutsideItsFrames) {
  const RoutedPrompt prompt = parse_routed_prompt("a [0-0f](fox)");
  EXPECT_EQ(prompt.plain, "a fox");
  Steering steering({{.kind = EditKind::kRoute,
                      .frames = prompt.phrases.at(0).frames,
                      .tokens = "1-11",
                      .outside = 0}},
                    {Stream::kVideoSelf, Stream::kVideoText});
  steering.begin_forward({.layouts = {.video = TokenLayout{2, 2, 3}}});
  const Tensor output = steering.attend(Stream::kVideoText, 0, live);
  const Tensor plain = attention(live);
  EXPECT_NEAR(output.values<const float>({0, 5, 1})[0], plain.values<const float>({0, 5, 1})[0],
              1e-5);
  EXPECT_NEAR(output.values<const float>({0, 6, 1})[0], v.values<const float>({0, 0, 1})[0], 1e-5);
}

TEST_F(SteeringTest, NeedsAForward) {
  Steering steering({{.targets = "0:0", .vo = 0}}, streams);
  EXPECT_THROW(static_cast<void>(steering.attend(Stream::kVideoSelf, 0, live)), UsageError);
  EXPECT_THROW(steering.finish(), UsageError);
}

}  // namespace
}  // namespace headscope
