// Finds one head's records without going through all of a run's.
#include <algorithm>
#include <tuple>

#include "analysis/recompute.h"
#include "analysis/record_set.h"
#include "analysis/stored_maps.h"
#include "core/numbers.h"
#include "headscope/run_index.h"

namespace headscope {
namespace {

bool holds_maps(const Record& record) {
  return std::ranges::any_of(record.arrays, [](const auto& entry) {
    const std::string& name = entry.first;
    return name == arrays::kKeyMap || name == arrays::kQueryMap ||
           name.starts_with(arrays::kMeanPrefix) || name.starts_with(arrays::kProbePrefix);
  });
}

}  // namespace

struct RunIndex::State {
  using Records = std::vector<const Record*>;           ///< By step and row.
  using Key = std::tuple<Stream, int, Pass, int, int>;  ///< With stage, evaluation and block.

  struct Series {
    Records all;
    Records with_maps;  ///< A mean lies on only one of the records that it stands for.
  };

  [[nodiscard]] int default_stage(Stream stream, std::optional<int> step) const {
    const auto expert = step ? expert_stages.find({stream, *step}) : expert_stages.end();
    return expert == expert_stages.end() ? last_stages.at(stream) : expert->second;
  }

  /// With the defaults of `HeadSet`.
  [[nodiscard]] const Series* find(const HeadQuery& query) const {
    if (series.empty()) return nullptr;
    const Stream stream =
        query.stream ? parse_held_stream(streams, *query.stream) : streams.front();
    const int stage = query.stage.value_or(default_stage(stream, query.step));
    const auto first = series.lower_bound({stream, stage, Pass{}, 0, 0});
    if (first == series.end()) return nullptr;
    const Pass pass = query.pass ? parse_pass(*query.pass) : std::get<Pass>(first->first);
    const auto found =
        series.find({stream, stage, pass, query.evaluation.value_or(0), query.block});
    return found == series.end() ? nullptr : &found->second;
  }

  /// Empty if the records lack the head.
  [[nodiscard]] std::optional<HeadSet> among(Records Series::*list, const HeadQuery& query) const {
    const Series* found = find(query);
    if (found == nullptr) return std::nullopt;
    std::span<const Record* const> records = found->*list;
    if (query.step) {
      const auto step_of = [](const Record* record) { return record->site.step; };
      // Not equal_range: Clang 14 cannot compile libstdc++'s subrange.
      records = {std::ranges::lower_bound(records, *query.step, {}, step_of),
                 std::ranges::upper_bound(records, *query.step, {}, step_of)};
    }
    Head head{query.block, query.head, {}};
    for (const Record* record : records) {
      if (query.row.value_or(record->row) == record->row && contains(record->heads, query.head)) {
        head.records.push_back(record);
      }
    }
    if (head.records.empty()) return std::nullopt;
    return HeadSet(std::move(head), *run, selection_of(query));
  }

  /// If the run lacks the head, the search through all records says what it has.
  [[nodiscard]] HeadSet head(const HeadQuery& query) const {
    std::optional<HeadSet> found = among(&Series::all, query);
    return found ? std::move(*found) : HeadSet(*run, selection_of(query));
  }

  [[nodiscard]] Tensor map(const HeadQuery& query, const std::string& name) const {
    const std::optional<HeadSet> found = among(&Series::with_maps, query);
    return one_map(found && has_stored_map(*found, name) ? *found : head(query), name);
  }

  const Run* run = nullptr;
  std::map<Key, Series> series;
  std::vector<Stream> streams;
  std::map<Stream, int> last_stages;
  std::map<std::pair<Stream, int>, int> expert_stages;  ///< The last that has each step.
  std::map<int, bool> stage_has_evaluations;
};

RunIndex::RunIndex(const Run& run) {
  State state;
  state.run = &run;
  for (const auto& [key, record] : run.records) {
    const Site& site = record.site;
    State::Series& series =
        state.series[{site.stream, site.stage, site.pass, site.evaluation, site.block}];
    series.all.push_back(&record);
    if (holds_maps(record)) series.with_maps.push_back(&record);
    state.last_stages[site.stream] = site.stage;
    if (site.stage < std::ssize(run.stages) && !run.stages[site.stage].model.empty()) {
      state.expert_stages[{site.stream, site.step}] = site.stage;
    }
    state.stage_has_evaluations[site.stage] |= site.evaluation > 0;
  }
  state.streams = run.streams();
  state_ = std::make_shared<const State>(std::move(state));
}

std::optional<std::string> RunIndex::note_defaults(const HeadQuery& query) const {
  const State::Series* found = state_->find(query);
  if (found == nullptr) return std::nullopt;
  const int stage = found->all.front()->site.stage;
  return note_taken(stage, !query.stage && state_->stage_has_evaluations.size() > 1,
                    !query.evaluation && state_->stage_has_evaluations.at(stage));
}

std::optional<std::string> RunIndex::note_nan(const HeadQuery& query) const {
  const NanHeads found = state_->head(query).nan_heads();
  return found.empty() ? std::nullopt : std::optional(found.describe());
}

Tensor RunIndex::key_map(const HeadQuery& query) const {
  return state_->map(query, arrays::kKeyMap);
}

Tensor RunIndex::query_map(const HeadQuery& query) const {
  return state_->map(query, arrays::kQueryMap);
}

Tensor RunIndex::probe_map(const std::string& name, const HeadQuery& query) const {
  return state_->map(query, arrays::kProbePrefix + name);
}

KeptTensors RunIndex::kept_tensors(const HeadQuery& query) const {
  return kept_tensors_of(state_->head(query));
}

Tensor RunIndex::kept_output(const HeadQuery& query) const {
  return kept_output_of(state_->head(query));
}

Tensor RunIndex::attention_map(const HeadQuery& query, const MapPart& part,
                               const Execution& execution) const {
  return attention_map_of(state_->head(query), part, execution);
}

}  // namespace headscope
