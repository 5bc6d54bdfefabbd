#include "headscope/dumps.h"

#include <algorithm>

#include "core/fail.h"
#include "core/paths.h"
#include "kernels/plan.h"
#include "store/run_format.h"
#include "store/safetensors.h"

namespace headscope {
namespace {

/// Other programs write a `config` too, so one that is not of our kind is passed over.
std::optional<TokenLayout> stated_layout(const SafetensorsFile& file) {
  const auto config = file.metadata().find("config");
  if (config == file.metadata().end()) return std::nullopt;
  try {
    return run_format::layout_from_json(parse_json(config->second));
  } catch (const Json::exception&) {
    return std::nullopt;
  }
}

std::optional<TokenLayout> choose_layout(const SafetensorsFile& file, const DumpOptions& options) {
  std::optional<TokenLayout> layout = stated_layout(file);
  const bool same_grid =
      layout && options.grid && layout->grid_tokens() == options.grid->grid_tokens();
  auto extra = std::pair<int64_t, int64_t>();
  if (layout && (!options.grid || same_grid)) extra = {layout->extra_before, layout->extra_after};
  if (options.grid) layout = options.grid;
  if (!layout && options.extra) fail("extra tokens lie around a grid; give grid=FxHxW too");
  if (layout) std::tie(layout->extra_before, layout->extra_after) = options.extra.value_or(extra);
  return layout;
}

/// The views point into the file's mapping.
AttentionInput read_input(const SafetensorsFile& file, const DumpOptions& options) {
  if (!file.contains("q") || !file.contains("k")) {
    fail("it needs tensors named q and k, but holds: {}",
         excerpt(fmt::format("{}", fmt::join(file.names(), ", ")), 120));
  }
  const auto heads_of = [&](const char* name) {
    return split_heads(file.tensor(name).view(), options.num_heads, name);
  };
  AttentionInput input{.q = heads_of("q"), .k = heads_of("k"), .scale = options.scale};
  if (file.contains("v")) input.v = heads_of("v");
  if (file.contains("mask")) input.mask = file.tensor("mask").view();
  return input;
}

/// A shell lists block10 before block2.
bool looks_misordered(const std::vector<std::filesystem::path>& paths) {
  const auto shorter = [](const auto& a, const auto& b) {
    return a.native().size() < b.native().size();
  };
  return std::is_sorted(paths.begin(), paths.end()) &&
         !std::is_sorted(paths.begin(), paths.end(), shorter);
}

Stream stream_of(const AttentionInput& input) {
  return input.queries() == input.keys() ? Stream::kSelf : Stream::kCross;
}

}  // namespace

Run profile_dumps(const std::vector<std::filesystem::path>& paths, const DumpOptions& options,
                  const Execution& execution) {
  if (paths.empty()) fail("there is no file to profile");
  const std::vector<SafetensorsFile> files(paths.begin(), paths.end());
  const std::optional<TokenLayout> layout = choose_layout(files.front(), options);

  // Every file is checked before any is computed.
  const int count = static_cast<int>(files.size());
  std::vector<AttentionInput> inputs;
  StageOutline outline{.blocks = count, .calls = {}, .steps = 1};
  Json info = {{"host", "files"}, {"model", {{"name", "q and k from files"}}}};
  for (int block = 0; block < count; ++block) {
    try {
      const AttentionInput& input = inputs.emplace_back(read_input(files[block], options));
      static_cast<void>(make_plan({&input, 1}, {.layout = layout}));
      outline.calls.push_back(shape_of(stream_of(input), block, {&input, 1}));
    } catch (const UsageError& error) {
      fail("{}: {}", in_quotes(paths[block]), error.what());
    }
    info["model"]["blocks"][name_of(outline.calls.back().stream)][std::to_string(block)] =
        utf8(paths[block].filename());
  }
  if (options.scale) info["settings"]["scale"] = *options.scale;

  Recorder recorder(options.capture, {Stream::kSelf, Stream::kCross}, dump_json(info));
  recorder.begin_forward({.layouts = {.video = layout}});
  recorder.expect(outline);
  if (looks_misordered(paths)) {
    recorder.warn(
        "blocks are numbered in the order of the files, which is alphabetical here (10 before 2)");
  }
  for (int block = 0; block < count; ++block) {
    const auto report = [&](double share) {
      if (execution.progress) execution.progress((block + share) / count);
    };
    recorder.record(stream_of(inputs[block]), block, {&inputs[block], 1}, {},
                    {execution.threads, report});
  }
  recorder.finish();
  return *recorder.run();
}

}  // namespace headscope
