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

constexpr std::array<std::string_view, 4> kTermNames = {"", "CFG", "STG", "modality"};

using Traces = std::vector<std::pair<Moment, const PassTrace*>>;

std::string list_numbers(const std::set<int>& numbers) {
  return format_indices({numbers.begin(), numbers.end()});
}

std::string join_parts(const std::vector<std::string>& parts) {
  return parts.empty() ? "none" : fmt::format("{}", fmt::join(parts, "; "));
}

/// Streams with the same blocks are named together.
std::string describe_ran(const PassTrace& trace) {
  std::map<std::set<int>, std::vector<std::string_view>> streams_of_blocks;
  for (const auto& [stream, blocks] : trace.ran) {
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

/// In 16 bits, batches of two sizes round differently, so what the pass skipped counts too.
bool had_no_effect(Pass pass, const PassTrace& trace) {
  const double difference = std::fmax(trace.differences[0], trace.differences[1]);
  const bool repeats_cond =
      pass != Pass::kUncond && trace.skipped.empty() && !trace.edited && !trace.ran.empty();
  return difference < kNoEffect || (repeats_cond && !(difference > kRoundingOf16Bits));
}

void find_idle_pass(int stage, Pass pass, const Traces& traces,
                    std::vector<std::string>& findings) {
  std::set<int> steps;
  bool skipped_any = false;
  for (const auto& [moment, trace] : traces) {
    if (!had_no_effect(pass, *trace)) continue;
    steps.insert(moment.step);
    skipped_any = skipped_any || !trace->skipped.empty();
  }
  if (steps.empty()) return;
  std::string_view cause = "it skipped no attention, so it only repeated cond";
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
    if (skips || !trace.ran.contains(stream) || !(std::abs(trace.weights.at(modality)) > 0))
      continue;
    findings.push_back(
        fmt::format("STG has a scale for {} in stage {}, but skipped no {}; check its blocks.",
                    kModalityNames.at(modality), stage, name_of(stream)));
  }
}

void find_missing_steps(int stage, const Traces& traces, std::vector<std::string>& findings) {
  std::vector<std::string> gaps;
  for (size_t i = 1; i < traces.size(); ++i) {
    const int first = traces[i - 1].first.step + 1;
    const int last = traces[i].first.step - 1;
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
                    term_of(trace, 1), describe_skipped(trace), describe_ran(trace)});
  }
  return Table::of({"stage", "step", "evaluation", "sigma", "pass", "term", "video_difference",
                    "video_term", "audio_difference", "audio_term", "skipped", "ran"},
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
  for (const auto& [key, traces] : by_stage_and_pass(run)) {
    if (key.second == Pass::kCond) {
      find_missing_steps(key.first, traces, findings);
    } else {
      find_idle_pass(key.first, key.second, traces, findings);
    }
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
