#include "capture/filter.h"

#include <algorithm>

#include "core/fail.h"
#include "core/numbers.h"
#include "core/text.h"
#include "kernels/plan.h"

namespace headscope {
namespace {

MapMode parse_map_mode(std::string_view text) {
  if (text == "mean") return MapMode::kMean;
  if (text == "steps") return MapMode::kSteps;
  if (text == "none") return MapMode::kNone;
  fail("maps='{}' is not known; choose mean, steps or none", excerpt(text));
}

void check_kept(const Filter& filter, const Targets& targets, std::string_view option,
                const StageOutline& outline, int heads) {
  static_cast<void>(targets.resolve(outline.blocks, heads));
  for (const Targets::Entry& entry : targets.entries()) {
    const auto matches = [&](const CallShape& call) {
      const HeadChoice choice = filter.choose_heads(call);
      const std::vector<int>& kept = &targets == &filter.keep_output ? choice.output : choice.qk;
      const auto is_named = [&](int head) { return entry.heads.contains(head); };
      return entry.blocks.contains(call.block) && std::any_of(kept.begin(), kept.end(), is_named);
    };
    if (std::none_of(outline.calls.begin(), outline.calls.end(), matches)) {
      fail("{}='{}' names no head that is captured; widen the streams, blocks or heads", option,
           excerpt(entry.text));
    }
  }
}

}  // namespace

Filter::Filter(const CaptureOptions& options, const std::vector<Stream>& available,
               const BlockLists& lists)
    : streams(parse_streams(options.streams, available)),
      blocks(IndexList(options.blocks, "block").numbered(lists)),
      heads(options.heads, "head"),
      steps(options.steps, "step"),
      passes(parse_passes(options.passes)),
      keep_qk(Targets(options.keep_qk).numbered(lists)),
      keep_qkv(Targets(options.keep_qkv).numbered(lists)),
      keep_output(Targets(options.keep_output).numbered(lists)),
      keep_streams(parse_streams(options.keep_streams, available)),
      keep_steps(options.keep_steps, "step"),
      probes(options.probes, streams),
      maps(parse_map_mode(options.maps)),
      sample(options.sample),
      seed(options.seed) {
  check_sample(sample);
}

bool Filter::wants(Stream stream, int block) const {
  return contains(streams, stream) && blocks.contains(block);
}

HeadChoice Filter::choose_heads(const CallShape& call) const {
  HeadChoice choice;
  if (!wants(call.stream, call.block)) return choice;
  choice.profiled = call.places_of(heads.below(call.all_heads()));
  if (!contains(keep_streams, call.stream)) return choice;
  for (const int place : choice.profiled) {
    const int head = call.first_head + place;
    const bool with_values = keep_qkv.contains(call.block, head);
    if (with_values || keep_qk.contains(call.block, head)) choice.qk.push_back(place);
    if (with_values) choice.v.push_back(place);
    if (keep_output.contains(call.block, head)) choice.output.push_back(place);
  }
  return choice;
}

void Filter::check(const StageOutline& outline) const {
  static_cast<void>(blocks.resolve(outline.blocks));
  int most_heads = 0;
  for (const CallShape& call : outline.calls) {
    if (contains(streams, call.stream)) most_heads = std::max(most_heads, call.heads);
  }
  if (most_heads == 0) return;  // Nothing will be recorded, which `Recorder::finish` reports.
  static_cast<void>(heads.resolve(most_heads));
  check_kept(*this, keep_qk, "keep_qk", outline, most_heads);
  check_kept(*this, keep_qkv, "keep_qkv", outline, most_heads);
  check_kept(*this, keep_output, "keep_output", outline, most_heads);
}

}  // namespace headscope
