#include "forward/skipped_blocks.h"

#include <algorithm>
#include <tuple>

#include "core/fail.h"
#include "core/numbers.h"
#include "core/streams.h"

namespace headscope {
namespace {

/// Of other models than LTX-2, a host cannot tell which attentions a forward should have.
bool is_of_unknown_model(Stream stream) {
  return !names_its_tokens(stream);
}

/// By `skip_step`, which the user asked for and the guidance diagnosis tells of.
bool is_left_out_by(const decltype(Forward::guiders)& guiders, int step) {
  const auto skips = [&](const auto& guider) { return guider && guider->skips(step); };
  const auto runs = [&](const auto& guider) { return guider && !guider->skips(step); };
  return std::ranges::any_of(guiders, skips) && std::ranges::none_of(guiders, runs);
}

}  // namespace

SkippedBlocks::SamplerCall& SkippedBlocks::present_call() {
  return sampler_calls_[tracker_.stage() - tracker_.stage_in_call()];
}

void SkippedBlocks::begin_forward() {
  SamplerCall& call = present_call();
  call.steps_run.insert(tracker_.step());
  call.names_steps = call.names_steps || tracker_.forward().step.has_value();
  call.guiders = tracker_.forward().guiders;
}

void SkippedBlocks::expect_steps(std::optional<int> steps) {
  if (steps) present_call().steps = steps;
}

SkippedBlocks::Sites SkippedBlocks::end_forward(const SeenCalls& calls, const Sites& expected) {
  const std::set<std::pair<Stream, int>> is_expected(expected.begin(), expected.end());
  const std::vector<Pass>& passes = tracker_.forward().passes;
  Sites skipped;
  for (const Pass pass : std::set(passes.begin(), passes.end())) {
    History& history = histories_[{tracker_.stage(), pass}];
    history.edited_stage = tracker_.edited_stage();
    for (const auto& site : calls.seen()) {
      const auto [entry, is_new] = history.steps_lacked.try_emplace(site);
      if (!is_new || !is_of_unknown_model(site.first)) continue;
      entry->second = history.steps;
      std::erase(entry->second, tracker_.step());
    }
    for (auto& [site, steps] : history.steps_lacked) {
      if (calls.seen().contains(site)) continue;
      // ComfyUI's causes are guesses, and the patch that they name may well be a cache.
      if (calls.has_cause(site) && is_of_unknown_model(site.first)) continue;
      if (is_expected.contains(site)) skipped.push_back(site);
      if (is_expected.contains(site) || is_of_unknown_model(site.first)) {
        steps.push_back(tracker_.step());
      }
    }
    history.steps.push_back(tracker_.step());
  }
  return skipped;
}

std::vector<std::string> SkippedBlocks::describe_blocks(const SiteFilter& matters) const {
  // What lacks the same steps is named together: first blocks, then streams, then passes.
  using Indices = std::vector<int>;
  std::map<std::tuple<int, Indices, Indices, std::vector<std::string_view>>,
           std::vector<std::string_view>>
      passes_of;
  for (const auto& [key, history] : histories_) {
    const auto [stage, pass] = key;
    std::map<std::pair<Stream, Indices>, Indices> blocks_of;
    for (const auto& [site, all_steps] : history.steps_lacked) {
      Indices steps;
      for (const int step : all_steps) {
        const Site at{history.edited_stage, step, 0, pass, site.first, site.second};
        if (matters(at)) steps.push_back(step);
      }
      sort_unique(steps);
      if (!steps.empty()) blocks_of[{site.first, steps}].push_back(site.second);
    }
    std::map<std::pair<Indices, Indices>, std::vector<std::string_view>> streams_of;
    for (const auto& [stream_and_steps, blocks] : blocks_of) {
      streams_of[{blocks, stream_and_steps.second}].push_back(name_of(stream_and_steps.first));
    }
    for (const auto& [where, streams] : streams_of) {
      passes_of[{stage, where.first, where.second, streams}].push_back(name_of(pass));
    }
  }
  std::vector<std::string> phrases;
  for (const auto& [key, passes] : passes_of) {
    const auto& [stage, blocks, steps, streams] = key;
    phrases.push_back(fmt::format("{} block {} at step {} of stage {}, pass {}",
                                  fmt::join(streams, ","), format_indices(blocks),
                                  format_indices(steps), stage, fmt::join(passes, ",")));
  }
  return phrases;
}

std::vector<std::string> SkippedBlocks::describe_steps(const StepFilter& matters) const {
  std::vector<std::string> phrases;
  for (const auto& [stage, call] : sampler_calls_) {
    if (!call.steps || !call.names_steps) continue;
    std::vector<int> steps;
    // A cache needs a result to reuse, and a capture may have been opened in mid-run.
    for (int step = *call.steps_run.begin(); step < *call.steps; ++step) {
      if (call.steps_run.contains(step) || is_left_out_by(call.guiders, step)) continue;
      if (matters(stage, step)) steps.push_back(step);
    }
    if (steps.empty()) continue;
    phrases.push_back(fmt::format("step {} of stage {}", format_indices(steps), stage));
  }
  return phrases;
}

}  // namespace headscope
