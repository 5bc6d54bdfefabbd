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

/// A dump's attention, with the tensors that its views point into.
class DumpInput {
 public:
  /// `copies` reads the tensors, so that the file may change while they are profiled.
  DumpInput(const std::filesystem::path& path, const DumpOptions& options, bool copies) {
    const SafetensorsFile file(path);
    if (!file.contains("q") || !file.contains("k")) {
      fail("it needs tensors named q and k, but holds: {}",
           excerpt(fmt::format("{}", fmt::join(file.names(), ", ")), 120));
    }
    const auto view_of = [&](const char* name, bool is_copied) {
      return tensors_.emplace_back(is_copied ? file.read(name) : file.tensor(name)).view();
    };
    input_.q = split_heads(view_of("q", copies), options.num_heads, "q");
    input_.k = split_heads(view_of("k", copies), options.num_heads, "k");
    input_.scale = options.scale;
    const bool reads_v = copies && !options.capture.keep_qkv.empty();
    if (file.contains("v")) input_.v = split_heads(view_of("v", reads_v), options.num_heads, "v");
    if (file.contains("mask")) input_.mask = view_of("mask", copies);
  }

  [[nodiscard]] std::span<const AttentionInput> slices() const { return {&input_, 1}; }

  [[nodiscard]] Stream stream() const {
    return input_.queries() == input_.keys() ? Stream::kSelf : Stream::kCross;
  }

 private:
  std::vector<Tensor> tensors_;
  AttentionInput input_;
};

/// A shell lists block10 before block2.
bool looks_misordered(const std::vector<std::filesystem::path>& paths) {
  const auto shorter = [](const auto& a, const auto& b) {
    return a.native().size() < b.native().size();
  };
  return std::is_sorted(paths.begin(), paths.end()) &&
         !std::is_sorted(paths.begin(), paths.end(), shorter);
}

}  // namespace

Run profile_dumps(const std::vector<std::filesystem::path>& paths, const DumpOptions& options,
                  const Execution& execution) {
  if (paths.empty()) fail("there is no file to profile");
  const std::optional<TokenLayout> layout = choose_layout(SafetensorsFile(paths.front()), options);

  // Every file is checked before any is computed.
  const int count = static_cast<int>(paths.size());
  StageOutline outline{.blocks = count, .calls = {}, .steps = 1};
  Json info = {{"host", "files"}, {"model", {{"name", "q and k from files"}}}};
  for (int block = 0; block < count; ++block) {
    try {
      const DumpInput dump(paths[block], options, /*copies=*/false);
      static_cast<void>(make_plan(dump.slices(), {.layout = layout}));
      outline.calls.push_back(shape_of(dump.stream(), block, dump.slices()));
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
    const DumpInput dump(paths[block], options, /*copies=*/true);
    recorder.record(dump.stream(), block, dump.slices(), {}, {execution.threads, report});
  }
  recorder.finish();
  return *recorder.run();
}

}  // namespace headscope
