// Recording, saving and reading back, with no Python involved.
#include <cstring>
#include <sstream>

#include "cases.h"
#include "support.h"

namespace headscope::testing {
namespace {

namespace fs = std::filesystem;

Case masked_case() {
  Case spec;
  spec.dim = 4;
  spec.mask = "bool";
  spec.mask_axes = "k";
  spec.options.layout = TokenLayout{2, 2, 3};
  return spec;
}

/// Step n sees the problem of seed n.
headscope::Run record(const CaptureOptions& options, int steps) {
  const Case spec = masked_case();
  Recorder recorder(options, {Stream::kSelf}, "{}");
  for (int step = 0; step < steps; ++step) {
    recorder.begin_forward({.layouts = {.video = spec.options.layout}});
    recorder.record(Stream::kSelf, 3, {&Problem(spec, step).input(), 1});
  }
  recorder.finish();
  return *recorder.run();
}

TEST(RunFile, HoldsWhatWasRecorded) {
  const TemporaryFolder folder;
  save_run(record({.keep_qkv = "3:1", .maps = "steps"}, 3), folder.path() / "run");
  const headscope::Run run = load_run(folder.path() / "run");

  const Problem problem(masked_case(), 2);
  const Profile expected = profile(problem.input(), masked_case().options, {}, Engine::kReference);
  const HeadQuery head{.block = 3, .head = 1, .step = 2};
  EXPECT_TRUE(is_close(key_map(run, head), expected.key_map[0][1], 1e-3));
  EXPECT_NEAR(metric_rows(run, {.heads = "1", .steps = "2"}).at(0).values[kTube],
              expected.metrics.values<float>({0, 1})[kTube], kTolerance);

  const Tensor map = attention_map(run, head);
  const Tensor column_means = Tensor::full({12}, 0);
  for (int64_t i = 0; i < map.size(); ++i) {
    column_means.values<float>()[i % 12] += map.values<float>()[i] / 12;
  }
  EXPECT_TRUE(is_close(column_means, expected.key_map[0][1]));
}

TEST(RunFile, IsTheSameSpilledOrNotAndAfterReloading) {
  const TemporaryFolder folder;
  CaptureOptions options{.keep_qk = "all", .spill_dir = folder.path() / "spill"};
  const headscope::Run in_memory = record(options, 3);
  options.memory_budget = "500";
  headscope::Run spilled = record(options, 3);
  EXPECT_TRUE(fs::exists(folder.path() / "spill"));
  spilled.info = in_memory.info;

  save_run(in_memory, folder.path() / "a");
  save_run(spilled, folder.path() / "b");
  EXPECT_EQ(read_file(folder.path() / "a"), read_file(folder.path() / "b"));
  save_run(load_run(folder.path() / "b"), folder.path() / "c");
  EXPECT_EQ(read_file(folder.path() / "a"), read_file(folder.path() / "c"));
}

TEST(RunFile, AStoppedSaveLeavesTheOldFileAndNothingElse) {
  const TemporaryFolder folder;
  write_file(folder.path() / "run", "old");
  const auto stop = [](double share) {
    if (share > 0.5) throw Error("stopped");
  };
  expect_error([&] { save_run(record({}, 2), folder.path() / "run", stop); }, "stopped");
  EXPECT_EQ(read_file(folder.path() / "run"), "old");
  EXPECT_EQ(std::distance(fs::directory_iterator(folder.path()), {}), 1);
}

TEST(RunFile, EveryCutIsRefused) {
  const TemporaryFolder folder;
  const fs::path path = folder.path() / "run";
  save_run(record({}, 1), path);
  const std::string whole = read_file(path);
  for (size_t length = 0; length < whole.size(); ++length) {
    write_file(path, whole.substr(0, length));
    EXPECT_THROW(static_cast<void>(load_run(path)), FileError) << length;
  }
}

TEST(RunFile, DamageGivesAnErrorOrARunButNeverACrash) {
  const TemporaryFolder folder;
  const fs::path path = folder.path() / "run";
  save_run(record({.keep_qkv = "3:1", .sample = 4}, 2), path);
  const std::string whole = read_file(path);
  int refused = 0;
  for (size_t place = 0; place < whole.size(); ++place) {
    std::string damaged = whole;
    damaged[place] = static_cast<char>(damaged[place] ^ (1 << (place % 8)));
    write_file(path, damaged);
    try {
      const headscope::Run run = load_run(path);
      static_cast<void>(describe_run(run));
      static_cast<void>(metric_rows(run));
      static_cast<void>(key_map(run, {3, 1}));
      static_cast<void>(attention_map(run, {3, 1}));
    } catch (const Error&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, 1000);
}

TEST(RunFile, DamageToAnyByteOfATensorIsCaughtWhenItIsRead) {
  const TemporaryFolder folder;
  const fs::path path = folder.path() / "run";
  save_run(record({.keep_qkv = "3:1"}, 1), path);
  const std::string whole = read_file(path);
  uint64_t header = 0;
  std::memcpy(&header, whole.data(), sizeof(header));
  for (size_t place = sizeof(header) + header; place < whole.size(); ++place) {
    std::string damaged = whole;
    damaged[place] = static_cast<char>(damaged[place] ^ (1 << (place % 8)));
    write_file(path, damaged);
    expect_error([&] { save_run(load_run(path), folder.path() / "copy"); }, "fails its checksum");
  }
}

TEST(RunFile, ANewerFormatSaysSo) {
  const TemporaryFolder folder;
  const fs::path path = folder.path() / "run";
  save_run(record({}, 1), path);
  std::string bytes = read_file(path);
  const std::string key = R"("headscope_format":")";
  bytes[bytes.find(key) + key.size()] = '9';
  write_file(path, bytes);
  expect_error([&] { static_cast<void>(load_run(path)); }, "upgrade Headscope");
}

TEST(RunFile, WhatCouldNotBeLoadedIsNotSaved) {
  const TemporaryFolder folder;
  const fs::path path = folder.path() / "run";
  write_file(path, "old");
  const std::vector<std::function<void(headscope::Run&)>> faults = {
      [](headscope::Run& run) { run.records.begin()->second.site.step = -1; },
      [](headscope::Run& run) { run.records.begin()->second.arrays.erase("metrics"); },
      [](headscope::Run& run) { run.stages.clear(); },
      [](headscope::Run& run) { run.info = "[]"; },
      [](headscope::Run& run) { run.warnings = {std::string(6'000'000, '\0')}; },
      [](headscope::Run& run) {
        auto& arrays = run.records.begin()->second.arrays;
        arrays["caf\xE9"] = arrays.at("metrics");
      }};
  for (const auto& spoil : faults) {
    headscope::Run run = record({}, 1);
    spoil(run);
    expect_error([&] { save_run(run, path); }, "could not be loaded again");
  }
  EXPECT_EQ(read_file(path), "old");
}

TEST(RunFile, TracesThatDoNotFitAreLeftOutWithANote) {
  const TemporaryFolder folder;
  headscope::Run run = record({}, 1);
  const PassTrace wide{.window = ContextWindow{0, 1, std::vector<int>(1'000'000)}};
  for (int step = 1; step < 6; ++step) {
    run.traces[{0, step}] = wide;
  }
  run.traces[{0, 0}].ran[Stream::kSelf] = {20'000};
  save_run(run, folder.path() / "run");
  const headscope::Run loaded = load_run(folder.path() / "run");
  EXPECT_EQ(loaded.traces.size(), 3U);
  EXPECT_EQ(loaded.traces.begin()->second.ran, run.traces.begin()->second.ran);
  EXPECT_NE(loaded.guidance_notes.at(0).find("from step 3"), std::string::npos);
}

TEST(RunFile, ADescriptionThatIsNotUtf8Loads) {
  const TemporaryFolder folder;
  headscope::Run run = record({}, 1);
  run.warnings = {"caf\xE9"};
  run.guidance_notes = run.warnings;
  save_run(run, folder.path() / "run");
  EXPECT_EQ(load_run(folder.path() / "run").warnings.at(0), "caf\xEF\xBF\xBD");
  const Probes probes = {{"caf\xE9", IndexList("0", "key")}};
  expect_error([&] { record({.probes = {{"self", probes}}}, 1); }, "not UTF-8");
}

TEST(RunIndex, GivesWhatASearchOfAllRecordsGives) {
  const auto outcome = [](const std::function<Tensor()>& read) {
    try {
      const Tensor map = read();
      return std::string(reinterpret_cast<const char*>(map.data()), map.byte_size());
    } catch (const Error& error) {
      return std::string(error.what());
    }
  };
  for (const char* maps : {"mean", "steps", "none"}) {
    const headscope::Run first = record({.keep_qk = "3:1", .keep_steps = "1-", .maps = maps}, 3);
    const headscope::Run second = record({.heads = "0", .maps = maps}, 1);
    const headscope::Run run = chain_runs({&first, &second});
    const RunIndex index(run);
    const std::array<std::optional<int>, 4> choices = {std::nullopt, 0, 1, 5};
    for (int i = 0; i < 4 * 4 * 4 * 4; ++i) {
      const HeadQuery query{.block = 3 + i / 128,
                            .head = i / 64 % 2,
                            .stage = choices.at(i % 4),
                            .step = choices.at(i / 4 % 4),
                            .row = choices.at(i / 16 % 4)};
      EXPECT_EQ(outcome([&] { return index.key_map(query); }),
                outcome([&] { return key_map(run, query); }));
      EXPECT_EQ(outcome([&] { return index.attention_map(query); }),
                outcome([&] { return attention_map(run, query); }));
    }
    EXPECT_EQ(index.note_defaults({3, 0}), note_defaults(run, HeadQuery{3, 0}));
  }
}

TEST(RunIndex, NamesTheStageOfTheExpertThatRanAStep) {
  const headscope::Run first = record({.steps = "0"}, 2);
  const headscope::Run second = record({.steps = "1"}, 2);
  headscope::Run run = chain_runs({&first, &second});
  run.stages.at(0).model = "transformer";
  run.stages.at(1).model = "transformer_2";
  for (const int step : {0, 1}) {
    const std::string note = RunIndex(run).note_defaults({.block = 3, .step = step}).value_or("");
    EXPECT_NE(note.find("stage=" + std::to_string(step)), std::string::npos) << note;
  }
}

TEST(Recorder, NamesTheStepsOfASamplerAtWhichTheModelDidNotRun) {
  const Problem problem(masked_case());
  Recorder recorder({.steps = "0-4"}, {Stream::kSelf}, "{}");
  for (const int step : {0, 2}) {
    if (recorder.begin_forward({.sampler_call = 0, .step = step})) {
      recorder.expect({1, {shape_of(Stream::kSelf, 0, {&problem.input(), 1})}, 6});
    }
    recorder.record(Stream::kSelf, 0, {&problem.input(), 1});
    recorder.end_forward({});
  }
  recorder.finish();
  EXPECT_TRUE(
      recorder.run()->warnings.at(0).starts_with("the run lacks every block at step 1,3-4"));
}

TEST(Recorder, GivesEachSizeOfTileAStage) {
  const Problem problem(masked_case());
  Recorder recorder({}, {Stream::kSelf}, "{}");
  for (const double timestep : {0.9, 0.4}) {
    for (const TokenLayout& tile :
         {TokenLayout{2, 2, 3}, TokenLayout{2, 3, 2}, TokenLayout{2, 2, 3}}) {
      recorder.begin_forward({.layouts = {.video = tile}, .sampler_call = 7, .timestep = timestep});
      recorder.record(Stream::kSelf, 0, {&problem.input(), 1});
    }
  }
  std::vector<std::array<int, 3>> found;
  for (const auto& [key, record] : recorder.run()->records) {
    found.push_back({record.site.stage, record.site.step, record.site.evaluation});
  }
  const decltype(found) expected = {{0, 0, 0}, {0, 0, 1}, {0, 1, 0},
                                    {0, 1, 1}, {1, 0, 0}, {1, 1, 0}};
  EXPECT_EQ(found, expected);
  EXPECT_EQ(recorder.run()->warnings.size(), 1U);
}

TEST(Table, KeepsTextAsTextAndMissingValuesEmpty) {
  const Table table{{"name", "value"}, 1, [](int64_t) {
                      return std::vector<Cell>{"=1,\"x\"", NAN};
                    }};
  std::ostringstream csv;
  write_table(table, TableFormat::kCsv, csv);
  EXPECT_EQ(csv.str(), "name,value\n\"'=1,\"\"x\"\"\",\n");
  std::ostringstream json;
  write_table(table, TableFormat::kJson, json);
  EXPECT_EQ(json.str(), "[\n  {\"name\": \"=1,\\\"x\\\"\", \"value\": null}\n]\n");
}

}  // namespace
}  // namespace headscope::testing
