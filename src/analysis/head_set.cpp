#include "analysis/head_set.h"

#include <algorithm>
#include <map>

#include "analysis/ranking.h"
#include "analysis/record_set.h"
#include "core/fail.h"
#include "core/numbers.h"
#include "core/text.h"
#include "core/thread_team.h"

namespace headscope {
namespace {

Stream choose_stream(const Run& run, const Selection& selection,
                     const std::vector<Stream>& preferred) {
  if (selection.stream) return parse_held_stream(run, *selection.stream);
  const std::vector<Stream> held = run.streams();
  const auto found =
      std::find_first_of(preferred.begin(), preferred.end(), held.begin(), held.end());
  return found != preferred.end() ? *found : held.front();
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

std::string_view token_kind(Stream stream, Side side) {
  const bool keys = side == Side::kKeys;
  switch (stream) {
    case Stream::kVideoSelf: return "video token";
    case Stream::kVideoText: return keys ? "text token" : "video token";
    case Stream::kAudioSelf: return "audio token";
    case Stream::kAudioText: return keys ? "text token" : "audio token";
    case Stream::kAudioToVideo: return keys ? "audio token" : "video token";
    case Stream::kVideoToAudio: return keys ? "video token" : "audio token";
    default: return "token";
  }
}

bool is_ltx(Stream stream) {
  return stream != Stream::kSelf && stream != Stream::kCross;
}

int64_t count_on(const Record& record, Side side) {
  return side == Side::kKeys ? record.keys : record.queries;
}

bool lies_on_grid(const Record& record, Side side, const TokenLayout& grid) {
  const Stream stream = record.site.stream;
  if (count_on(record, side) != grid.tokens()) return false;
  if (is_ltx(stream)) return token_kind(stream, side) == "video token";
  return stream == Stream::kSelf || side == Side::kQueries || record.queries != record.keys;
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

double Head::metric(Metric metric, const char* array) const {
  double sum = 0;
  for (const Record* record : records) {
    const StoredTensor* values = record->find(array);
    if (values == nullptr) return kNaN;
    sum += values->load(index_in(*record)).values<const float>()[metric];
  }
  return sum / static_cast<double>(records.size());
}

HeadSet::HeadSet(const Run& run, const Selection& selection, const std::vector<Stream>& preferred)
    : run_(&run), selection_(selection) {
  RecordSet set(run);
  const IndexList numbers(selection.heads, "head");
  set.keep_streams({choose_stream(run, selection, preferred)});
  set.keep_stage(selection.stage.value_or(set.records().back()->site.stage));
  set.keep_passes({selection.pass ? parse_pass(*selection.pass) : set.first_pass()});
  set.keep_evaluation(selection.evaluation.value_or(0));
  set.keep_blocks(IndexList(selection.blocks, "block"));
  set.keep_heads(numbers);
  if (selection.step) set.keep_steps(IndexList(*selection.step, "step"));
  set.keep_row(selection.row);
  heads_ = group_by_head(set.records(), numbers);
  if (heads_.empty()) fail("the run has none of those heads at that step");
  keep_targets(heads_, Targets(selection.targets));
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

void HeadSet::require_metric(Metric metric) const {
  for (const Head& head : heads_) {
    for (const Record* record : head.records) {
      if (!std::isnan(Head{head.block, head.number, {record}}.metric(metric))) return;
    }
  }
  fail_without_metric(metric);
}

Remarks HeadSet::remarks(Steps treatment) const {
  std::vector<std::string> parts = {std::string(name_of(site().stream)),
                                    std::string(name_of(site().pass))};
  if (run_->stages.size() > 1) parts.push_back(fmt::format("stage {}", site().stage));
  if (site().evaluation > 0) parts.push_back(fmt::format("evaluation {}", site().evaluation));
  if (selection_.row) parts.push_back(fmt::format("row {}", *selection_.row));
  const std::vector<int> held = steps();
  if (treatment == Steps::kAveraged) {
    const char* form = held.size() == 1 ? "step " : "mean of steps ";
    parts.push_back(form + excerpt(format_indices(held), 30));
  }
  if (run_->sample) parts.push_back(fmt::format("run sampled at {} queries", *run_->sample));
  Remarks remarks{fmt::format("{}", fmt::join(parts, ", ")), notes_};
  const auto lacking = std::ranges::count_if(
      heads_, [&](const Head& head) { return head.steps().size() < held.size(); });
  if (treatment == Steps::kAveraged && lacking > 0) {
    remarks.caption += fmt::format(", fewer for {} heads", lacking);
    remarks.notes.push_back(
        fmt::format("{}{} of the {} heads are averaged over fewer steps than the others; choose "
                    "a step to rank them alike",
                    run_->complete ? "" : "the run was interrupted, so ", lacking, size()));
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

Tokens HeadSet::narrow_to_tokens(Side side) {
  std::optional<TokenLayout> grid = run_->stages.at(site().stage).video;
  const auto fits = [&](const Record& record, int) { return lies_on_grid(record, side, *grid); };
  if (grid && !narrow(fits, "a grid")) grid.reset();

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
    fail("{} needs a grid, and the run has none; capture with grid=", purpose);
  }
  const bool keys = side == Side::kKeys;
  const char* others =
      keys ? "video_self and video_to_audio do" : "video_self, video_text and audio_to_video do";
  fail("{} needs {} on the video's grid, which {} does not have{}", purpose,
       keys ? "keys" : "queries", name_of(site().stream),
       is_ltx(site().stream) ? fmt::format("; {}", others) : "");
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

void for_each_head(const HeadSet& set, const Execution& execution,
                   const std::function<void(int64_t)>& work) {
  const int64_t threads = std::min<int64_t>(resolve_thread_count(execution.threads), set.size());
  ThreadTeam(static_cast<int>(threads)).run(set.size(), [&](int64_t index, int worker) {
    if (worker == 0 && execution.progress) {
      execution.progress(static_cast<double>(index) / static_cast<double>(set.size()));
    }
    work(index);
  });
}

}  // namespace headscope
