#include "analysis/window_zone.h"

#include <set>

#include "core/fail.h"
#include "core/not_captured.h"

namespace headscope {
namespace {

/// Whether the mask is the same in every window.
bool fits_any_window(const ZoneMask& mask, const ContextWindow& window) {
  const Clip* clip = std::get_if<Clip>(&mask.shape);
  return window.axis == 0 && mask.aggregate_time && (clip == nullptr || clip->frames == 1);
}

/// The stage and evaluation of each window in the sampler call that `stage` is of.
std::set<std::pair<int, int>> windows_beside(const Run& run, int stage) {
  std::map<int, std::set<std::pair<int, int>>> of_call;
  int call = 0;
  for (const auto& [moment, trace] : run.traces) {
    if (!trace.window) continue;
    const int first_stage = moment.stage - trace.stage_in_call;
    of_call[first_stage].emplace(moment.stage, moment.evaluation);
    if (moment.stage == stage) call = first_stage;
  }
  return of_call[call];
}

const TokenLayout& grid_of(const HeadSet& set) {
  return set.run().stages.at(set.site().stage).video.value();
}

/// How many of the clip's tokens lie in the set's window, as a mean if it shifts.
double overlap(const HeadSet& set, const std::vector<int>& tokens) {
  const std::vector<ContextWindow> windows = set.windows();
  double mean = 0;
  for (const ContextWindow& window : windows) {
    const size_t count = window.own_tokens(grid_of(set), tokens).size();
    mean += static_cast<double>(count) / static_cast<double>(windows.size());
  }
  return mean;
}

/// A window may lack the step or the heads that are asked for.
std::optional<HeadSet> heads_if_held(const Run& run, const Selection& selection) {
  try {
    return HeadSet(run, selection);
  } catch (const UsageError&) {
    return std::nullopt;
  }
}

}  // namespace

HeadSet heads_for_zone(const Run& run, const ZoneMask& mask, const Selection& selection,
                       const std::vector<Stream>& preferred) {
  HeadSet best(run, selection, preferred);
  const std::vector<ContextWindow> windows = best.windows();
  if (windows.empty() || selection.evaluation || fits_any_window(mask, windows[0])) return best;

  const std::vector<int> tokens = make_zone(mask, windows[0].clip_grid(grid_of(best))).tokens;
  Selection one = selection;
  one.stream = name_of(best.site().stream);
  one.pass = name_of(best.site().pass);
  double most = -1;
  for (const auto& [stage, evaluation] : windows_beside(run, best.site().stage)) {
    if (selection.stage.value_or(stage) != stage) continue;
    one.stage = stage;
    one.evaluation = evaluation;
    std::optional<HeadSet> set = heads_if_held(run, one);
    if (!set || overlap(*set, tokens) <= most) continue;
    most = overlap(*set, tokens);
    best = std::move(*set);
  }
  best.add_note(
      fmt::format("taking the window of {}, which has most of the zone (stage={} and "
                  "evaluation={}); the run holds others",
                  best.windows().front().describe(), best.site().stage, best.site().evaluation));
  return best;
}

Zone zone_of(const HeadSet& set, const ZoneMask& mask, const TokenLayout& layout) {
  const std::vector<ContextWindow> windows = set.windows();
  if (windows.empty() || fits_any_window(mask, windows[0])) return make_zone(mask, layout);
  if (windows.size() > 1) {
    fail<NotCaptured>(
        "the context windows shift between steps, so this mask needs one step; capture with "
        "maps='steps', and choose a step");
  }
  Zone zone = make_zone(mask, windows[0].clip_grid(layout));
  zone.tokens = windows[0].own_tokens(layout, zone.tokens);
  if (zone.tokens.empty()) fail("the zone is empty in the window of {}", windows[0].describe());
  zone.layout = layout;
  if (!mask.aggregate_time) zone.layout.frames = 1;
  return zone;
}

void note_shifting(const HeadSet& set, std::vector<std::string>& notes) {
  if (set.windows().size() < 2) return;
  notes.emplace_back(
      "the context windows shift between steps, so this mean mixes different parts of the clip; "
      "capture with maps='steps', and choose a step");
}

}  // namespace headscope
