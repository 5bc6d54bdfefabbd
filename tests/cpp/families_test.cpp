// What a model family tells the core: lists of blocks, compression, and layouts by call.
#include "cases.h"
#include "support.h"

namespace headscope::testing {
namespace {

BlockLists refiner_and_layers() {
  return {{"refiner", 0, 2, BlockKind::kTextRefiner}, {"layers", 2, 3, BlockKind::kMain}};
}

TEST(BlockLists, NameBlocksAndNumberNames) {
  const BlockLists lists = refiner_and_layers();
  EXPECT_EQ(name_of_block(lists, 3), "layers.1");
  EXPECT_EQ(name_of_block(lists, 5), "");
  EXPECT_EQ(kind_of_block(lists, 1), BlockKind::kTextRefiner);
  EXPECT_EQ(IndexList("0,layers.1-2", "block").numbered(lists).resolve(5), (std::vector{0, 3, 4}));
  EXPECT_EQ(Targets("layers.0:1").numbered(lists).resolve(5, 2), (std::vector<BlockHead>{{2, 1}}));
  for (const char* text : {"layers.3", "blocks.0"}) {
    expect_error([&] { static_cast<void>(IndexList(text, "block").numbered(lists)); }, "layers");
  }
}

TEST(Compression, GivesEachFrameItsLatentFrame) {
  const Compression repeating{.first_frames = 1, .later_frames = 4, .period = 5};
  int64_t frame = 0;
  int64_t latent = 0;
  for (const int64_t frames : {1, 4, 4, 4, 4, 1, 4}) {
    EXPECT_EQ(repeating.frames_before(latent), frame);
    EXPECT_EQ(repeating.frames_in(latent), frames);
    EXPECT_EQ(repeating.latent_of(frame), latent);
    EXPECT_EQ(repeating.latent_of(frame + frames - 1), latent);
    frame += frames;
    ++latent;
  }
}

TEST(RunFile, KeepsBlockListsExpertsAndARefinersOwnLayout) {
  Case spec;
  spec.options.layout = TokenLayout{2, 2, 3};
  const Problem problem(spec, 0);
  TokenLayout grid = *spec.options.layout;
  grid.compression = {.first_frames = 1, .later_frames = 4, .pixels = 16};
  const std::vector<Segment> text = {{"text", 12}};

  Recorder recorder({}, {Stream::kSelf}, "{}", refiner_and_layers());
  recorder.begin_forward(
      {.layouts = {.video = grid, .model = "transformer_2"},
       .call_segments = {{.blocks = IndexList("0-1", "block"), .segments = {text, text}}}});
  for (const int block : {0, 2}) {
    recorder.record(Stream::kSelf, block, {&problem.input(), 1});
  }
  recorder.finish();
  const TemporaryFolder folder;
  save_run(*recorder.run(), folder.path() / "run");
  const headscope::Run run = load_run(folder.path() / "run");

  EXPECT_EQ(run.block_lists, refiner_and_layers());
  EXPECT_EQ(run.stages.at(0).model, "transformer_2");
  EXPECT_EQ(run.stages.at(0).video.value().compression, grid.compression);
  // The refiner has as many tokens as the grid, but they are text.
  EXPECT_TRUE(std::isnan(metric_rows(run, {.blocks = "0"}).at(0).values[kTube]));
  const Profile expected = profile(problem.input(), spec.options, {}, Engine::kReference);
  EXPECT_NEAR(metric_rows(run, {.blocks = "layers.0"}).at(0).values[kTube],
              expected.metrics.values<float>({0, 0})[kTube], kTolerance);
}

}  // namespace
}  // namespace headscope::testing
