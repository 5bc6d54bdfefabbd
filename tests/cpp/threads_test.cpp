// Use from several threads at once. `make thread-check` runs these under ThreadSanitizer.
#include <algorithm>
#include <future>

#include "cases.h"
#include "support.h"

namespace headscope::testing {
namespace {

constexpr int kUsers = 4;

template <typename Work>
auto on_several_threads(const Work& work) {
  std::vector<std::future<decltype(work(0))>> started;
  for (int user = 0; user < kUsers; ++user) {
    started.push_back(std::async(std::launch::async, work, user));
  }
  std::vector<decltype(work(0))> results;
  for (auto& one : started) {
    results.push_back(one.get());
  }
  return results;
}

Case gridded_case() {
  Case spec;
  spec.options.layout = TokenLayout{3, 8, 9};
  return spec;
}

TEST(Threads, KernelsGiveEachUserTheSameBits) {
  const Problem problem(gridded_case());
  const auto work = [&](int) { return profile(problem.input(), gridded_case().options, {3}); };
  for (const Profile& result : on_several_threads(work)) {
    expect_same_bits(result, work(0));
  }
}

TEST(Threads, CapturesSpillAndSaveToOneNameAndOneOfThemStands) {
  const TemporaryFolder folder;
  const Problem problem(gridded_case());
  on_several_threads([&](int user) {
    Recorder recorder({.keep_qk = "all", .memory_budget = "0", .spill_dir = folder.path()},
                      {Stream::kSelf}, "{}");
    for (int step = 0; step < 3; ++step) {
      recorder.begin_forward({.layouts = {.video = gridded_case().options.layout}});
      recorder.record(Stream::kSelf, user, {&problem.input(), 1});
    }
    recorder.finish();
    save_run(*recorder.run(), folder.path() / "run");
    return 0;
  });
  const headscope::Run run = load_run(folder.path() / "run");
  ASSERT_EQ(run.records.size(), 3U);
  const HeadQuery head{.block = run.records.begin()->second.site.block};
  EXPECT_TRUE(
      is_close(key_map(run, head), profile(problem.input(), gridded_case().options).key_map[0][0]));
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder.path()), {}), 1);
}

TEST(Threads, OneRunIsAnalysedAndDrawnByAll) {
  const headscope::Run run = load_run(fixture("format1-ltx.safetensors"));
  const auto pictures = on_several_threads([&](int) {
    const ZoneRanking zone = rank_zone(run, {.shape = Box{.right = 0.5}}, {}, {}, {2});
    return plot_zone(zone).png() + plot_roles(find_roles(run, {}, {}, {2})).png();
  });
  EXPECT_EQ(std::ranges::count(pictures, pictures.front()), kUsers);
}

TEST(Threads, OneDecoderServesAllWithAnyNumberOfThreads) {
  const Decoder decoder = Decoder::load(fixture("decoder.safetensors"));
  std::mt19937 random(0);
  const Tensor latent = random_normal({1, 2, 2, 2, 2}, random);
  const std::vector<Tensor> videos =
      on_several_threads([&](int user) { return decoder.decode(latent.view(), {}, {1 + user}); });
  for (const Tensor& video : videos) {
    EXPECT_TRUE(has_same_bits(video, videos.front()));
  }
}

}  // namespace
}  // namespace headscope::testing
