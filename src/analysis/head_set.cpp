#include "analysis/head_set.h"

#include <algorithm>
#include <map>
#include <set>

#include "analysis/ranking.h"
#include "analysis/record_set.h"
#include "core/fail.h"
#include "core/not_captured.h"
#include "core/numbers.h"
#include "core/streams.h"
#include "core/text.h"
#include "core/thread_team.h"

namespace headscope {
namespace {

Stream choose_stream(const Run& run, const Selection& selection,
                     const std::vector<Stream>& preferred) {
  const std::vector<Stream> held = run.streams();
  if (selection.stream) return parse_held_stream(held, *selection.stream);
  const auto found =
      std::find_first_of(preferred.begin(), preferred.end(), held.begin(), held.end());
  return found != preferred.end() ? *found : held.front();
}

/// By default the last. Of experts, which share the steps, the last that has the step.
int choose_stage(const Run& run, const std::vector<const Record*>& records,
                 const Selection& selection) {
  if (selection.stage) return *selection.stage;
  const auto has_step = [&](const Record* record) {
    return record->site.step == selection.step && !run.stages.at(record->site.stage).model.empty();
  };
  const auto last = std::find_if(records.rbegin(), records.rend(), has_step);
  return (last == records.rend() ? records.back() : *last)->site.stage;
}

std::vector<Head> group_by_head(const std::vector<const Record*>& records,
                                const IndexList& numbers) {
  std::map<BlockHead, std::vector<const Record*>> groups;
  for (const Record* record : records) {
    for (const int number : record->heads) {
      if (numbers.contains(number)) groups[{record->site.block, number}].push_back(record);
    }
  }
  std::vector<Head> heads;
  for (auto& [key, group] : groups) {
    heads.push_back({key.first, key.second, std::move(group)});
  }
  return heads;
}

void keep_targets(std::vector<Head>& heads, const Targets& targets) {
  if (targets.entries().empty()) fail("targets= is blank; write all, 24,8 or 24:8,12 | 32:all");
  for (const Targets::Entry& entry : targets.entries()) {
    std::vector<int> blocks;
    std::vector<int> numbers;
    for (const Head& head : heads) {
      blocks.push_back(head.block);
      if (entry.blocks.contains(head.block)) numbers.push_back(head.number);
    }
    require_numbers(blocks, entry.blocks, "block", "blocks=");
    require_numbers(numbers, entry.heads, "head", "heads=");
  }
  std::erase_if(heads,
                [&](const Head& head) { return !targets.contains(head.block, head.number); });
  std::ranges::stable_sort(heads, {}, [&](const Head& head) {
    return std::ranges::find_if(targets.entries(), [&](const Targets::Entry& entry) {
      return entry.blocks.contains(head.block) && entry.heads.contains(head.number);
    });
  });
}

}  // namespace

int64_t Head::index_in(const Record& record) const {
  return index_of(record.heads, number).value();
}

std::vector<int> Head::steps() const {
  std::vector<int> steps;
  for (const Record* record : records) {
    steps.push_back(record->site.step);
  }
  sort_unique(steps);
  return steps;
}

Head Head::at_step(int step) const {
  Head part{block, number, {}};
  std::ranges::copy_if(records, std::back_inserter(part.records),
                       [&](const Record* record) { return record->site.step == step; });
  return part;
}

double Head::metric(const MetricColumn& metric, Field field) const {
  double sum = 0;
  for (const Record* record : records) {
    sum += metric.read(*record, index_in(*record), field);
  }
  return sum / static_cast<double>(records.size());
}

HeadSet::HeadSet(const Run& run, const Selection& selection, const std::vector<Stream>& preferred)
    : run_(&run), selection_(selection) {
  RecordSet set(run);
  const IndexList numbers(selection.heads, "head");
  set.keep_streams({choose_stream(run, selection, preferred)});
  set.keep_stage(choose_stage(run, set.records(), selection));
  set.keep_passes({selection.pass ? parse_pass(*selection.pass) : set.first_pass()});
  set.keep_evaluation(selection.evaluation.value_or(0));
  const IndexList blocks = IndexList(selection.blocks, "block").numbered(run.block_lists);
  const Targets targets = Targets(selection.targets).numbered(run.block_lists);
  set.keep_blocks(blocks);
  set.drop_text_refiners(blocks, targets);
  set.keep_heads(numbers);
  if (selection.step) set.keep_steps(IndexList(*selection.step, "step"));
  set.keep_row(selection.row);
  heads_ = group_by_head(set.records(), numbers);
  if (heads_.empty()) fail("the run has none of those heads at that step");
  keep_targets(heads_, targets);
  if (auto note = note_others(run, site().stage, selection.stage, selection.evaluation)) {
    notes_.push_back(*note);
  }
}

std::vector<int> HeadSet::steps() const {
  std::vector<int> steps;
  for (const Head& head : heads_) {
    std::ranges::copy(head.steps(), std::back_inserter(steps));
  }
  sort_unique(steps);
  return steps;
}

std::vector<ContextWindow> HeadSet::windows() const {
  std::vector<ContextWindow> windows;
  for (const int step : steps()) {
    const auto trace = run_->traces.find({site().stage, step, site().evaluation, site().pass});
    if (trace == run_->traces.end()) continue;
    const std::optional<ContextWindow>& window = trace->second.window;
    if (window && !contains(windows, *window)) windows.push_back(*window);
  }
  return windows;
}

NanHeads HeadSet::nan_heads() const {
  NanHeads found(*run_);
  std::map<const Record*, Tensor> of_block;  // Its heads come in a row, and share their records.
  for (const Head& head : heads_) {
    if (!of_block.empty() && of_block.begin()->first->site.block != head.block) of_block.clear();
    for (const Record* record : head.records) {
      auto entry = of_block.find(record);
      if (entry == of_block.end()) {
        entry = of_block.emplace(record, record->find(arrays::kMetrics)->load()).first;
      }
      const auto metrics = entry->second.values<const float>({head.index_in(*record)});
      found.check(record->site, head.number, metrics[kEntropy]);
    }
  }
  return found;
}

NanHeads HeadSet::unranked_heads() const {
  NanHeads found = nan_heads();
  const auto is_nan = [&](const Head& head) { return found.contains(head.block, head.number); };
  if (std::ranges::all_of(heads_, is_nan)) found.fail_as_nothing_is_left();
  return found;
}

void HeadSet::require_metric(const MetricColumn& metric) const {
  for (const Head& head : heads_) {
    for (const Record* record : head.records) {
      if (!std::isnan(Head{head.block, head.number, {record}}.metric(metric))) return;
    }
  }
  fail_without_metric(metric, nan_heads());
}

void HeadSet::narrow_to_steps_with(const MetricColumn& metric) {
  if (metric.built_in()) return;
  std::set<int> steps;
  std::set<BlockHead> holders;
  for (const Head& head : heads_) {
    for (const Record* record : head.records) {
      if (metric.array_in(*record) == nullptr) continue;
      steps.insert(record->site.step);
      holders.emplace(head.block, head.number);
    }
  }
  const auto counts = [&](const Record& record, int head) {
    if (holders.contains({record.site.block, head})) return metric.array_in(record) != nullptr;
    return steps.contains(record.site.step);
  };
  if (!narrow(counts, excerpt(metric.name()))) fail_without_metric(metric);
}

Remarks HeadSet::remarks(Steps treatment) const {
  std::vector<std::string> parts = {std::string(name_of(site().stream)),
                                    std::string(name_of(site().pass))};
  if (run_->stages.size() > 1) parts.push_back(fmt::format("stage {}", site().stage));
  if (const std::string& model = run_->stages.at(site().stage).model; !model.empty()) {
    parts.push_back(excerpt(model));
  }
  if (site().evaluation > 0) parts.push_back(fmt::format("evaluation {}", site().evaluation));
  if (const std::vector<ContextWindow> seen = windows(); !seen.empty()) {
    parts.push_back(seen.size() == 1 ? "window of " + seen[0].describe() : "shifting windows");
  }
  if (selection_.row) parts.push_back(fmt::format("row {}", *selection_.row));
  const std::vector<int> held = steps();
  if (treatment == Steps::kAveraged) {
    const char* form = held.size() == 1 ? "step " : "mean of steps ";
    parts.push_back(form + excerpt(format_indices(held), 30));
  }
  if (run_->sample) parts.push_back(fmt::format("run sampled at {} queries", *run_->sample));
  Remarks remarks{fmt::format("{}", fmt::join(parts, ", ")), notes_, run_->block_lists,
                  site().stream};
  if (const NanHeads found = nan_heads(); !found.empty()) remarks.notes.push_back(found.note());
  const auto lacking = std::ranges::count_if(
      heads_, [&](const Head& head) { return head.steps().size() < held.size(); });
  if (treatment == Steps::kAveraged && lacking > 0) {
    remarks.caption += fmt::format(", fewer for {} heads", lacking);
    remarks.notes.push_back(
        fmt::format("{}{} of the {} heads are averaged over fewer steps than the others; choose "
                    "a step to rank them alike",
                    run_->complete ? "" : "the run was interrupted, so ", lacking, size()));
  }
  std::vector<int> blocks;
  std::ranges::transform(heads_, std::back_inserter(blocks), &Head::block);
  if (const std::string names = describe_blocks(run_->block_lists, blocks); !names.empty()) {
    remarks.caption += ", block " + excerpt(names, 120);
  }
  return remarks;
}

bool HeadSet::narrow(const std::function<bool(const Record&, int)>& passes, std::string_view lack) {
  std::vector<Head> kept;
  for (Head head : heads_) {
    std::erase_if(head.records, [&](const Record* one) { return !passes(*one, head.number); });
    if (!head.records.empty()) kept.push_back(std::move(head));
  }
  if (kept.empty()) return false;
  const bool named =
      selection_.targets != "all" || selection_.blocks != "all" || selection_.heads != "all";
  if (named && kept.size() < heads_.size()) {
    notes_.push_back(fmt::format("{} of the {} heads are left out for lack of {}",
                                 heads_.size() - kept.size(), heads_.size(), lack));
  }
  heads_ = std::move(kept);
  return true;
}

std::optional<TokenLayout> HeadSet::narrow_to_last_grid(Side side) {
  const auto is_on_grid = [&](const Record& record, int) {
    return lies_on_grid(record, side, run_->layouts_of(record));
  };
  if (!narrow(is_on_grid, "a grid")) return std::nullopt;
  const Head& last = *std::ranges::max_element(heads_, {}, &Head::block);
  const std::optional<TokenLayout> grid = run_->layouts_of(*last.records.back()).video;
  const auto lies_alike = [&](const Record& record, int) {
    return run_->layouts_of(record).video == grid;
  };
  const int64_t before = size();
  const size_t notes = notes_.size();
  if (narrow(lies_alike, "the others' sequence") && size() < before) {
    notes_.resize(notes);
    notes_.push_back(fmt::format(
        "{} heads, such as a refiner's, have another sequence and are left out; choose their "
        "blocks alone to see them",
        before - size()));
  }
  return grid;
}

Tokens HeadSet::narrow_to_tokens(Side side) {
  const std::optional<TokenLayout> grid = narrow_to_last_grid(side);
  const int64_t count = count_on(*heads_.front().records.front(), side);
  for (const Head& head : heads_) {
    for (const Record* record : head.records) {
      if (count_on(*record, side) == count) continue;
      fail("these heads have {} tokens at one site and {} at {}; choose a step or fewer blocks",
           count, count_on(*record, side), record->site.describe());
    }
  }
  return {count, grid, std::string(token_kind(site().stream, side))};
}

TokenLayout HeadSet::narrow_to_grid(Side side, std::string_view purpose) {
  const Tokens tokens = narrow_to_tokens(side);
  if (tokens.layout) return *tokens.layout;
  if (!run_->stages.at(site().stage).video) {
    fail<NotCaptured>("{} needs a grid, and the run has none; capture with {}", purpose,
                      grid_to_add(heads_.back().records.back()->queries));
  }
  if (kind_of_block(run_->block_lists, site().block) == BlockKind::kTextRefiner) {
    fail("{} needs the video's grid, and {} sees only text", purpose,
         excerpt(name_of_block(run_->block_lists, site().block)));
  }
  const bool keys = side == Side::kKeys;
  const char* others =
      keys ? "video_self and video_to_audio do" : "video_self, video_text and audio_to_video do";
  fail("{} needs {} on the video's grid, which {} does not have{}", purpose,
       keys ? "keys" : "queries", name_of(site().stream),
       names_its_tokens(site().stream) ? fmt::format("; {}", others) : "");
}

Selection selection_of(const HeadQuery& query) {
  return {.blocks = IndexList(query.block, "block").text(),
          .heads = IndexList(query.head, "head").text(),
          .stream = query.stream,
          .stage = query.stage,
          .step = query.step,
          .evaluation = query.evaluation,
          .pass = query.pass,
          .row = query.row};
}

std::optional<std::string> note_defaults(const Run& run, const HeadQuery& query) {
  const int stage = HeadSet(run, selection_of(query)).site().stage;
  return note_others(run, stage, query.stage, query.evaluation);
}

void for_each_index(int64_t count, const Execution& execution,
                    const std::function<void(int64_t)>& work) {
  if (count == 0) return;
  const int64_t threads = std::min<int64_t>(resolve_thread_count(execution.threads), count);
  ThreadTeam(static_cast<int>(threads)).run(count, [&](int64_t index, int worker) {
    if (worker == 0 && execution.progress) {
      execution.progress(static_cast<double>(index) / static_cast<double>(count));
    }
    work(index);
  });
}

}  // namespace headscope
