#include "headscope/diagnosis.h"

#include <algorithm>
#include <cmath>

#include "analysis/zone_ratio.h"
#include "core/fail.h"
#include "core/numbers.h"
#include "headscope/selectors.h"

namespace headscope {
namespace {

/// A difference this small beside the prediction is the rounding of float32.
constexpr double kNoEffect = 1e-6;
constexpr double kRoundingOf16Bits = 0.03;

constexpr std::array<std::string_view, kPassNames.size()> kTermNames = {
    "", "CFG", "STG", "modality", "identity", "NAG", "unknown"};

using Traces = std::vector<std::pair<Moment, const PassTrace*>>;

std::string list_numbers(const std::set<int>& numbers) {
  return format_indices({numbers.begin(), numbers.end()});
}

std::string join_parts(const std::vector<std::string>& parts) {
  return parts.empty() ? "none" : fmt::format("{}", fmt::join(parts, "; "));
}

/// Streams with the same blocks are named together.
std::string describe_blocks(const std::map<Stream, std::set<int>>& blocks_of_streams) {
  std::map<std::set<int>, std::vector<std::string_view>> streams_of_blocks;
  for (const auto& [stream, blocks] : blocks_of_streams) {
    streams_of_blocks[blocks].push_back(name_of(stream));
  }
  std::vector<std::string> parts;
  for (const auto& [blocks, streams] : streams_of_blocks) {
    constexpr size_t kLtxStreams = 6;
    const std::string names =
        streams.size() == kLtxStreams ? "all streams" : fmt::format("{}", fmt::join(streams, ","));
    parts.push_back(names + " " + list_numbers(blocks));
  }
  return join_parts(parts);
}

std::string describe_skipped(const PassTrace& trace) {
  std::vector<std::string> parts;
  for (const auto& [key, blocks] : trace.blocks_by_skip()) {
    const auto& [stream, heads] = key;
    parts.push_back(fmt::format("{} {}:{}", name_of(stream), list_numbers(blocks),
                                heads.empty() ? "all" : list_numbers(heads)));
  }
  return join_parts(parts);
}

double term_of(const PassTrace& trace, size_t modality) {
  return std::abs(trace.weights.at(modality)) * trace.differences.at(modality);
}

Cell term_name(Pass pass) {
  return pass == Pass::kCond ? Cell() : Cell(std::string(kTermNames.at(static_cast<size_t>(pass))));
}

std::map<std::pair<int, Pass>, Traces> by_stage_and_pass(const Run& run) {
  std::map<std::pair<int, Pass>, Traces> groups;
  for (const auto& [moment, trace] : run.traces) {
    groups[{moment.stage, moment.pass}].emplace_back(moment, &trace);
  }
  return groups;
}

bool is_made_by_skipping(Pass pass) {
  return pass == Pass::kPerturbed || pass == Pass::kIsolated;
}

/// In 16 bits, batches of two sizes round differently, so what the pass skipped counts too.
bool had_no_effect(Pass pass, const PassTrace& trace) {
  const double difference = std::fmax(trace.differences[0], trace.differences[1]);
  const bool ran_whole = trace.skipped.empty() && trace.not_seen.empty() && !trace.ran.empty();
  const bool repeats_cond = is_made_by_skipping(pass) && ran_whole && !trace.edited;
  return difference < kNoEffect || (repeats_cond && !(difference > kRoundingOf16Bits));
}

void find_idle_pass(int stage, Pass pass, const Traces& traces,
                    std::vector<std::string>& findings) {
  std::set<int> steps;
  bool skipped_any = false;
  bool saw_all = true;
  for (const auto& [moment, trace] : traces) {
    if (!had_no_effect(pass, *trace)) continue;
    steps.insert(moment.step);
    skipped_any = skipped_any || !trace->skipped.empty();
    saw_all = saw_all && trace->not_seen.empty();
  }
  if (steps.empty()) return;
  std::string_view cause = "it predicted what cond did";
  if (is_made_by_skipping(pass) && saw_all)
    cause = "it skipped no attention, so it only repeated cond";
  if (skipped_any) cause = "it predicted what cond did, though it skipped some attention";
  if (pass == Pass::kUncond) cause = "it predicted what cond did, as when both have one prompt";
  findings.push_back(fmt::format("The {} pass ({}) had no effect at step {} of stage {}: {}.",
                                 name_of(pass), kTermNames.at(static_cast<size_t>(pass)),
                                 list_numbers(steps), stage, cause));
}

/// Video and audio share the perturbed pass, which may skip for only one of them.
void find_one_sided_stg(int stage, const PassTrace& trace, std::vector<std::string>& findings) {
  if (trace.edited || trace.skipped.empty()) return;
  for (const auto& [modality, stream] :
       {std::pair(0, Stream::kVideoSelf), std::pair(1, Stream::kAudioSelf)}) {
    const auto skip = trace.skipped.lower_bound({stream, 0});
    const bool skips = skip != trace.skipped.end() && skip->first.first == stream;
    const bool ran_whole = !skips && trace.ran.contains(stream) && !trace.not_seen.contains(stream);
    if (!ran_whole || !(std::abs(trace.weights.at(modality)) > 0)) continue;
    findings.push_back(
        fmt::format("STG has a scale for {} in stage {}, but skipped no {}; check its blocks.",
                    kModalityNames.at(modality), stage, name_of(stream)));
  }
}

/// By first stage: shifting context windows give a sampler call several, each at only some steps.
std::map<int, std::vector<int>> steps_of_sampler_calls(const Run& run) {
  std::map<int, std::vector<int>> steps;
  for (const auto& [moment, trace] : run.traces) {
    if (moment.pass == Pass::kCond)
      steps[moment.stage - trace.stage_in_call].push_back(moment.step);
  }
  return steps;
}

void find_missing_steps(int stage, std::vector<int> steps, std::vector<std::string>& findings) {
  sort_unique(steps);
  std::vector<std::string> gaps;
  for (size_t i = 1; i < steps.size(); ++i) {
    const int first = steps[i - 1] + 1;
    const int last = steps[i] - 1;
    if (first == last) gaps.push_back(std::to_string(first));
    if (first < last) gaps.push_back(fmt::format("{}-{}", first, last));
  }
  if (gaps.empty()) return;
  findings.push_back(fmt::format(
      "The model did not run at step {} of stage {}, as when skip_step or a cache reuses a result.",
      fmt::join(gaps, ","), stage));
}

}  // namespace

Table guidance_table(const Run& run) {
  std::vector<std::vector<Cell>> rows;
  for (const auto& [moment, trace] : run.traces) {
    rows.push_back({int64_t{moment.stage}, int64_t{moment.step}, int64_t{moment.evaluation},
                    trace.sigma, std::string(name_of(moment.pass)), term_name(moment.pass),
                    trace.differences[0], term_of(trace, 0), trace.differences[1],
                    term_of(trace, 1), describe_skipped(trace), describe_blocks(trace.ran),
                    describe_blocks(trace.not_seen),
                    trace.window ? Cell(trace.window->describe()) : Cell()});
  }
  return Table::of(
      {"stage", "step", "evaluation", "sigma", "pass", "term", "video_difference", "video_term",
       "audio_difference", "audio_term", "skipped", "ran", "not_seen", "window"},
      rows);
}

Table guidance_summary(const Run& run) {
  std::vector<std::vector<Cell>> rows;
  for (const auto& [key, traces] : by_stage_and_pass(run)) {
    std::set<int> steps;
    std::array<KnownMean, 2> differences;
    std::array<KnownMean, 2> terms;
    PassTrace together;
    for (const auto& [moment, trace] : traces) {
      steps.insert(moment.step);
      together.skipped.insert(trace->skipped.begin(), trace->skipped.end());
      for (size_t modality = 0; modality < terms.size(); ++modality) {
        differences.at(modality).add(trace->differences.at(modality));
        terms.at(modality).add(term_of(*trace, modality));
      }
    }
    rows.push_back({int64_t{key.first}, std::string(name_of(key.second)), list_numbers(steps),
                    term_name(key.second), differences[0].value(), terms[0].value(),
                    differences[1].value(), terms[1].value(), describe_skipped(together)});
  }
  return Table::of({"stage", "pass", "steps", "term", "video_difference", "video_term",
                    "audio_difference", "audio_term", "skipped"},
                   rows);
}

std::vector<std::string> guidance_findings(const Run& run) {
  std::vector<std::string> findings;
  for (const auto& [stage, steps] : steps_of_sampler_calls(run)) {
    find_missing_steps(stage, steps, findings);
  }
  for (const auto& [key, traces] : by_stage_and_pass(run)) {
    if (key.second != Pass::kCond) find_idle_pass(key.first, key.second, traces, findings);
    if (key.second == Pass::kPerturbed)
      find_one_sided_stg(key.first, *traces.front().second, findings);
  }
  findings.insert(findings.end(), run.guidance_notes.begin(), run.guidance_notes.end());
  return findings;
}

bool has_guidance(const Run& run) {
  const auto tells_more = [](const auto& entry) {
    return entry.first.pass != Pass::kCond || !entry.second.skipped.empty();
  };
  return std::ranges::any_of(run.traces, tells_more) || !guidance_findings(run).empty();
}

}  // namespace headscope
