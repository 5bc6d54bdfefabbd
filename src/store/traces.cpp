#include "store/traces.h"

#include "core/fail.h"
#include "core/numbers.h"
#include "headscope/selectors.h"
#include "store/limits.h"

namespace headscope::run_format {
namespace {

Stream stream_named(const std::string& name) {
  const std::optional<int64_t> number = index_of(kStreamNames, name);
  if (!number) fail("a trace names an unknown stream");
  return static_cast<Stream>(*number);
}

/// JSON has null for NaN.
double number_in(const Json& json) {
  return json.is_null() ? kNaN : json.get<double>();
}

/// `entries` counts the blocks and heads of all traces so far.
PassTrace read_trace(const Json& json, int64_t& entries) {
  const auto blocks_in = [&](const Json& text, int64_t heads) {
    constexpr int64_t kMaxBlocks = 10'000;
    std::vector<int> blocks = IndexList(text.get<std::string>(), "block").resolve(kMaxBlocks);
    entries += std::ssize(blocks) * (1 + heads);
    if (entries > limits::kTraceEntries) {
      fail("its traces have more entries than the limit of {}", limits::kTraceEntries);
    }
    return blocks;
  };
  PassTrace trace{.sigma = number_in(json.at("sigma")), .edited = json.at("edited").get<bool>()};
  for (const auto& [stream, text] : json.at("ran").items()) {
    const std::vector<int> blocks = blocks_in(text, 0);
    trace.ran[stream_named(stream)] = {blocks.begin(), blocks.end()};
  }
  for (const Json& skip : json.at("skipped")) {
    for (const int block : blocks_in(skip.at(1), 1 + std::ssize(skip.at(2)))) {
      skip.at(2).get_to(trace.skipped[{stream_named(skip.at(0)), block}]);
    }
  }
  for (size_t modality = 0; modality < kModalityNames.size(); ++modality) {
    trace.weights.at(modality) = number_in(json.at("weights").at(modality));
    trace.differences.at(modality) = number_in(json.at("differences").at(modality));
  }
  return trace;
}

}  // namespace

Json traces_to_json(const Run& run) {
  Json traces = Json::array();
  for (const auto& [moment, trace] : run.traces) {
    Json ran = Json::object();
    for (const auto& [stream, blocks] : trace.ran) {
      ran[std::string(name_of(stream))] = format_indices({blocks.begin(), blocks.end()});
    }
    Json skipped = Json::array();
    for (const auto& [key, blocks] : trace.blocks_by_skip()) {
      const std::string list = format_indices({blocks.begin(), blocks.end()});
      skipped.push_back(Json::array({name_of(key.first), list, key.second}));
    }
    traces.push_back({{"stage", moment.stage},
                      {"step", moment.step},
                      {"evaluation", moment.evaluation},
                      {"pass", name_of(moment.pass)},
                      {"sigma", trace.sigma},
                      {"ran", ran},
                      {"skipped", skipped},
                      {"edited", trace.edited},
                      {"weights", trace.weights},
                      {"differences", trace.differences}});
  }
  return {{"traces", traces}, {"notes", run.guidance_notes}};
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
