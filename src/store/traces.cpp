#include "store/traces.h"

#include "core/fail.h"
#include "core/numbers.h"
#include "headscope/selectors.h"
#include "store/limits.h"

namespace headscope::run_format {
namespace {

/// JSON has null for NaN.
double number_in(const Json& json) {
  return json.is_null() ? kNaN : json.get<double>();
}

Json blocks_to_json(const std::map<Stream, std::set<int>>& blocks_of_streams) {
  Json json = Json::object();
  for (const auto& [stream, blocks] : blocks_of_streams) {
    json[std::string(name_of(stream))] = format_indices({blocks.begin(), blocks.end()});
  }
  return json;
}

void read_window(const Json& json, PassTrace& trace) {
  trace.window = {json.at("axis").get<int>(), json.at("length").get<int>(),
                  json.at("indices").get<std::vector<int>>()};
  trace.window->validate();
  trace.stage_in_call = json.at("stage_in_call").get<int>();
  if (trace.stage_in_call < 0) fail("a trace is out of range");
}

/// `entries` counts the blocks and heads of all traces so far.
PassTrace read_trace(const Json& json, int64_t& entries) {
  const auto blocks_in = [&](const Json& text, int64_t heads) {
    std::vector<int> blocks = IndexList(text.get<std::string>(), "block").resolve(limits::kBlocks);
    entries += std::ssize(blocks) * (1 + heads);
    if (entries > limits::kTraceEntries) {
      fail("its traces have more entries than the limit of {}", limits::kTraceEntries);
    }
    return blocks;
  };
  PassTrace trace{.sigma = number_in(json.at("sigma")), .edited = json.at("edited").get<bool>()};
  const auto read_blocks = [&](const Json& lists, std::map<Stream, std::set<int>>& into) {
    for (const auto& [stream, text] : lists.items()) {
      const std::vector<int> blocks = blocks_in(text, 0);
      into[stream_named(stream)] = {blocks.begin(), blocks.end()};
    }
  };
  read_blocks(json.at("ran"), trace.ran);
  if (json.contains("not_seen")) read_blocks(json.at("not_seen"), trace.not_seen);
  if (json.contains("window")) read_window(json.at("window"), trace);
  for (const Json& skip : json.at("skipped")) {
    for (const int block : blocks_in(skip.at(1), 1 + std::ssize(skip.at(2)))) {
      skip.at(2).get_to(trace.skipped[{stream_named(skip.at(0).get<std::string>()), block}]);
    }
  }
  for (size_t modality = 0; modality < kModalityNames.size(); ++modality) {
    trace.weights.at(modality) = number_in(json.at("weights").at(modality));
    trace.differences.at(modality) = number_in(json.at("differences").at(modality));
  }
  return trace;
}

Json trace_to_json(const Moment& moment, const PassTrace& trace) {
  Json skipped = Json::array();
  for (const auto& [key, blocks] : trace.blocks_by_skip()) {
    const std::string list = format_indices({blocks.begin(), blocks.end()});
    skipped.push_back(Json::array({name_of(key.first), list, key.second}));
  }
  Json json = {{"stage", moment.stage},
               {"step", moment.step},
               {"evaluation", moment.evaluation},
               {"pass", name_of(moment.pass)},
               {"sigma", trace.sigma},
               {"ran", blocks_to_json(trace.ran)},
               {"skipped", skipped},
               {"edited", trace.edited},
               {"weights", trace.weights},
               {"differences", trace.differences}};
  if (!trace.not_seen.empty()) json["not_seen"] = blocks_to_json(trace.not_seen);
  if (!trace.window) return json;
  json["window"] = {{"axis", trace.window->axis},
                    {"length", trace.window->length},
                    {"indices", trace.window->indices},
                    {"stage_in_call", trace.stage_in_call}};
  return json;
}

/// What the traces so far take of the reader's limits.
class TraceBudget {
 public:
  /// Returns whether they still fit with this one.
  bool add(const PassTrace& trace, const Json& json) {
    for (const auto* lists : {&trace.ran, &trace.not_seen}) {
      for (const auto& [stream, blocks] : *lists) {
        entries_ += std::ssize(blocks);
      }
    }
    for (const auto& [site, heads] : trace.skipped) {
      entries_ += 2 + std::ssize(heads);
    }
    const std::string text = dump_json(json);
    bytes_ += quoted_size(text);
    values_ += 1 + std::ranges::count_if(text, [](char letter) {
                 return letter == ',' || letter == '[' || letter == '{';
               });
    return entries_ <= limits::kTraceEntries && bytes_ <= limits::kTraceBytes &&
           values_ <= limits::kTraceValues;
  }

 private:
  int64_t entries_ = 0;
  int64_t bytes_ = 0;
  int64_t values_ = 0;
};

}  // namespace

Json traces_to_json(const Run& run) {
  Json traces = Json::array();
  std::vector<std::string> notes = run.guidance_notes;
  TraceBudget budget;
  for (const auto& [moment, trace] : run.traces) {
    Json json = trace_to_json(moment, trace);
    if (!budget.add(trace, json)) {
      notes.push_back(fmt::format(
          "A file has no room for the traces from step {} of stage {} on; the records are whole.",
          moment.step, moment.stage));
      break;
    }
    traces.push_back(std::move(json));
  }
  return {{"traces", traces}, {"notes", notes}};
}

void read_traces(const Json& guidance, Run& run) {
  guidance.at("notes").get_to(run.guidance_notes);
  int64_t entries = 0;
  for (const Json& json : guidance.at("traces")) {
    const Moment moment{json.at("stage").get<int>(), json.at("step").get<int>(),
                        json.at("evaluation").get<int>(),
                        parse_pass(json.at("pass").get<std::string>())};
    if (std::min({moment.stage, moment.step, moment.evaluation}) < 0) {
      fail("a trace is out of range");
    }
    run.traces[moment] = read_trace(json, entries);
  }
}

}  // namespace headscope::run_format
