#include "fuzz_targets.h"

#include <cstring>
#include <sstream>

#include "core/text.h"
#include "store/safetensors.h"
#include "store/spill_reference.h"
#include "support.h"

namespace headscope::testing {
namespace {

using Path = std::filesystem::path;

/// A safetensors file as its header, a newline and its data, so that a mutation may change the
/// header's length.
std::string unframed(const Path& path) {
  const std::string file = read_file(path);
  uint64_t length = 0;
  std::memcpy(&length, file.data(), sizeof(length));
  return file.substr(sizeof(length), length) + '\n' + file.substr(sizeof(length) + length);
}

/// The other way round. Input of any other form is written as it is.
Path write_framed(std::string_view input, const Path& scratch) {
  std::string file(input);
  if (const uint64_t length = input.find('\n'); input.starts_with('{') && length < input.size()) {
    file.erase(length, 1).insert(0, reinterpret_cast<const char*>(&length), sizeof(length));
  }
  write_file(scratch / "input", file);
  return scratch / "input";
}

template <typename... Actions>
void try_each(const Actions&... actions) {
  const auto attempt = [](const auto& action) {
    try {
      static_cast<void>(action());
    } catch (const Error&) {
      // A refusal is a right answer; the others are still tried.
    }
  };
  (attempt(actions), ...);
}

void print(const Table& table) {
  std::ostringstream text;
  write_table(table, TableFormat::kText, text);
}

/// As a killed capture leaves it, with all maps at the start of the spill file.
std::string recovery_seed() {
  const TemporaryFolder folder;
  Run run = load_run(fixture("format1.safetensors"));
  for (auto& [key, record] : run.records) {
    if (const auto map = record.arrays.extract("key_map")) {
      record.arrays["spilled.key_map"] =
          std::make_shared<StoredTensor>(spill_reference::encode(*map.mapped(), 0));
    }
  }
  save_run(run, folder.path() / "checkpoint");
  std::string seed = unframed(folder.path() / "checkpoint");
  replace_all(seed, "crc", "xyz");  // Or no mutation would get past the checksums.
  return seed;
}

std::string outputs_seed() {
  const TemporaryFolder folder;
  Run run = load_run(fixture("format1.safetensors"));
  for (auto& [key, record] : run.records) {
    record.arrays["output"] =
        std::make_shared<StoredTensor>(Tensor::full({1, record.queries, 2}, 1));
    record.arrays["output_heads"] =
        std::make_shared<StoredTensor>(Tensor::zeros(DType::kInt32, {1}));
  }
  save_run(run, folder.path() / "run");
  std::string seed = unframed(folder.path() / "run");
  replace_all(seed, "crc", "xyz");
  return seed;
}

std::vector<std::string> run_seeds() {
  return {outputs_seed(), recovery_seed(), unframed(fixture("format1.safetensors")),
          unframed(fixture("format1-ltx.safetensors")), read_file(fixture("format1.safetensors"))};
}

void use_run(std::string_view input, const Path& scratch) {
  write_file(scratch / "input.spill", std::string(4096, '\0'));
  const Run run = load_run(write_framed(input, scratch));
  const ZoneMask left{.shape = Box{.right = 0.5}};
  try_each([&] { return describe_run(run); }, [&] { print(metrics_table(run)); },
           [&] { return guidance_findings(run); }, [&] { print(find_roles(run).table()); },
           [&] { return rank_zone(run, left, {.mode = "both"}); },
           [&] { return point_probe(run, parse_point("1"), {}); },
           [&] { return word_maps(run, {}, {}); },
           [&] {
             return track(run, {{0, 1, 1}});
           },
           [&] { return RunIndex(run).kept_output({}); },
           [&] { return compare(run, run, kEntropy); },
           [&] {
             return merge_runs({&run, &run});
           });
  if (input.size() % 8 != 0) return;  // These take longer.
  try_each([&] { return plot_grid(maps_of_view(run, "diff")).svg(); },
           [&] { return plot_evolution(run, kTube).svg(); },
           [&] { write_report(run, scratch / "report.html"); },
           [&] { save_run(run, scratch / "copy"); });
}

std::vector<std::string> tensor_seeds() {
  const TemporaryFolder folder;
  std::mt19937 random(0);
  const auto part = [&](const char* name, const Shape& shape, DType dtype) {
    return TensorParts::whole(name, random_normal(shape, random, dtype));
  };
  write_safetensors(
      folder.path() / "dump",
      {part("q", {1, 5, 2, 2}, DType::kFloat16), part("k", {1, 5, 2, 2}, DType::kFloat16),
       part("v", {1, 5, 2, 2}, DType::kFloat16), part("mask", {5, 5}, DType::kFloat32)},
      {{"config", R"({"grid": [2, 1, 2], "extra": [1, 0], "num_heads": 2})"}});
  return {unframed(folder.path() / "dump"), read_file(folder.path() / "dump")};
}

void use_tensors(std::string_view input, const Path& scratch) {
  const Path path = write_framed(input, scratch);
  try_each([&] { return load_latent(path); });
  static_cast<void>(profile_dumps({path}, {.capture = {.keep_qk = "all"}}));
}

std::vector<std::string> checkpoint_seeds() {
  return {unframed(fixture("decoder.safetensors"))};
}

void use_checkpoint(std::string_view input, const Path& scratch) {
  constexpr double kQuickOperations = 5e7;
  const Decoder decoder = Decoder::load(write_framed(input, scratch));
  const Tensor latent = Tensor::full({1, 2, 1, 1, 1}, 0.5);
  if (decoder.plan(latent.view()).operations < kQuickOperations && input.size() % 8 == 0) {
    static_cast<void>(decoder.decode(latent.view()));
  }
}

std::vector<std::string> recipe_seeds() {
  return {read_file(fixture("format1-recipe.json")),
          R"({"headscope_recipe": 1, "edits": [{"edit": "skip", "targets": "0:0", "keep": 0.5}]})",
          R"({"headscope_recipe": 1, "edits": [{"edit": "route", "targets": "all", "tokens": "1-2",
              "weight": 2, "outside": 0, "seconds": [0.5, null], "fade": 0.25, "fps": 8},
              {"edit": "patch", "targets": "0:1", "source": "mean"}]})"};
}

void use_recipe(std::string_view input, const Path& scratch) {
  write_file(scratch / "recipe.json", input);
  const auto only_the_fixture = [](const Path&) { return fixture("format1-ltx.safetensors"); };
  const std::vector<Edit> edits = load_recipe(scratch / "recipe.json", only_the_fixture);
  Steering steering(edits, {Stream::kVideoSelf, Stream::kVideoText, Stream::kAudioSelf});
  const Tensor x = Tensor::full({1, 12, 2, 16}, 0.5);
  for (const int step : {0, 1}) {
    steering.begin_forward({.layouts = {.video = TokenLayout{2, 2, 3}}, .step = step});
    static_cast<void>(steering.attend(Stream::kVideoSelf, 0, {x.view(), x.view(), x.view()}));
  }
}

std::vector<std::string> selector_seeds() {
  return {"24:8,12 | 32:all", "0,8-16,40-",    "block;head;ratio\r\n3;4;0,5\r\n",
          "1.5 GiB",          "16x22x40",      "0.25,0,0.75,0.5",
          "fox=2-4",          "sa,audio_self", "cond,uncond"};
}

void use_selectors(std::string_view input, const Path& /*scratch*/) {
  try_each([&] { return Targets(input).resolve(48, 32); },
           [&] { return IndexList(IndexList(input, "step").text(), "step").resolve(100); },
           [&] { return format_size(parse_size(input)); }, [&] { return parse_grid(input); },
           [&] {
             return make_zone({.shape = parse_box(input)}, {2, 3, 4});
           },
           [&] { return parse_word(input); }, [&] { return parse_track_point(input); },
           [&] { return parse_point(input); },
           [&] {
             return parse_streams(input, {Stream::kVideoSelf, Stream::kAudioSelf});
           },
           [&] { return parse_passes(input); }, [&] { return parse_metric(input); });
}

std::vector<std::string> prompt_seeds() {
  return {"a (red (fox:1,5):2) \\(b\\) (16:9)",
          "[0-2.5s] sits\n[0:03- @left](runs:0.5) [48-96f]: x",
          "【２到５秒】（狐狸：１．５）[@left] “a”"};
}

void use_prompt(std::string_view input, const Path& /*scratch*/) {
  const RoutedPrompt prompt = parse_routed_prompt(input, {"left"});
  for (const RoutedPhrase& phrase : prompt.phrases) {
    if (phrase.begin >= phrase.end || phrase.end > prompt.plain.size()) {
      throw std::logic_error("a phrase lies outside its prompt");
    }
  }
}

std::vector<std::string> journal_seeds() {
  Attribution attribution({.seeds = {0}, .setting = "gradients"});
  attribution.add(0, {{.block = 1, .step = 2, .values = Tensor::full({2, 2}, 0.5)}});
  return {read_file(fixture("format1-journal.jsonl")), attribution.share()};
}

void use_attributions_journal(std::string_view input) {
  Attribution attribution({.seeds = {0}, .setting = "gradients"});
  attribution.adopt(input);
  const AttributionResult result = attribution.result();
  print(result.table());
  static_cast<void>(plot_attribution(result.part({}, 2)).svg());
}

void use_journal(std::string_view input, const Path& /*scratch*/) {
  try_each([&] { use_attributions_journal(input); });
  Sweep sweep({.seeds = {0}, .best_blocks = 1, .setting = "scale (vo=0)"}, {{0, 2}, {1, 2}});
  sweep.adopt(input);
  const SweepResult result = sweep.result();
  print(result.table());
  static_cast<void>(plot_sweep(result).svg());
  try_each([&] { sweep.add_plain(0, {1, 2}, 1); });  // It differs from any that the journal has.
}

}  // namespace

const std::vector<FuzzTarget>& fuzz_targets() {
  static const std::vector<FuzzTarget> targets = {{"run", run_seeds, use_run},
                                                  {"tensors", tensor_seeds, use_tensors},
                                                  {"checkpoint", checkpoint_seeds, use_checkpoint},
                                                  {"recipe", recipe_seeds, use_recipe},
                                                  {"selectors", selector_seeds, use_selectors},
                                                  {"prompt", prompt_seeds, use_prompt},
                                                  {"journal", journal_seeds, use_journal}};
  return targets;
}

}  // namespace headscope::testing
