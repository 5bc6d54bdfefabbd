#include "analysis/record_set.h"

#include <algorithm>
#include <set>

#include "core/fail.h"
#include "core/not_captured.h"
#include "core/numbers.h"

namespace headscope {
namespace {

using Records = std::vector<const Record*>;

[[noreturn]] void fail_to_find(std::string_view noun, std::string_view asked, std::string_view held,
                               std::string_view option) {
  const std::string advice =
      option.empty() ? "" : fmt::format(" (capture's {} records more)", option);
  fail<NotCaptured>("the run has no {} {} here; choose from {}{}", noun, asked, held, advice);
}

template <typename Field>
void keep_numbers(Records& records, Field field, const IndexList& wanted, std::string_view noun,
                  std::string_view option) {
  std::vector<int> held;
  for (const Record* record : records) {
    held.push_back(field(*record));
  }
  require_numbers(held, wanted, noun, option);
  std::erase_if(records, [&](const Record* record) { return !wanted.contains(field(*record)); });
}

template <typename Field>
void keep_number(Records& records, Field field, std::optional<int> wanted, const char* noun) {
  if (wanted) keep_numbers(records, field, IndexList(*wanted, noun), noun, "");
}

template <typename Named>
void keep_named(Records& records, Named Site::*field, const std::vector<Named>& wanted,
                std::string_view noun, std::string_view option) {
  std::set<std::string_view> held;
  for (const Record* record : records) {
    held.insert(name_of(record->site.*field));
  }
  std::erase_if(records,
                [&](const Record* record) { return !contains(wanted, record->site.*field); });
  if (records.empty()) {
    fail_to_find(noun, name_of(wanted.front()), fmt::format("{}", fmt::join(held, ", ")), option);
  }
}

template <typename Parse>
auto with_stream_advice(Parse parse) {
  try {
    return parse();
  } catch (const UsageError& error) {
    fail<NotCaptured>("{} (capture's streams= records more)", error.what());
  }
}

}  // namespace

Stream parse_held_stream(const std::vector<Stream>& held, std::string_view name) {
  return with_stream_advice([&] { return parse_stream(name, held); });
}

void require_numbers(const std::vector<int>& held, const IndexList& wanted, std::string_view noun,
                     std::string_view option) {
  for (const IndexList& item : wanted.items()) {
    if (std::none_of(held.begin(), held.end(), [&](int one) { return item.contains(one); })) {
      fail_to_find(noun, item.text(), format_indices(held), option);
    }
  }
}

std::optional<std::string> note_others(const Run& run, int stage, std::optional<int> chosen_stage,
                                       std::optional<int> chosen_evaluation) {
  bool other_stages = false;
  bool other_evaluations = false;
  for (const auto& [key, record] : run.records) {
    other_stages = other_stages || record.site.stage != stage;
    other_evaluations =
        other_evaluations || (record.site.stage == stage && record.site.evaluation > 0);
  }
  return note_taken(stage, other_stages && !chosen_stage, other_evaluations && !chosen_evaluation);
}

std::optional<std::string> note_taken(int stage, bool names_stage, bool names_evaluation) {
  std::vector<std::string> taken;
  if (names_stage) taken.push_back(fmt::format("stage={}", stage));
  if (names_evaluation) taken.emplace_back("evaluation=0");
  if (taken.empty()) return std::nullopt;
  return fmt::format("taking {}; the run holds others", fmt::join(taken, " and "));
}

RecordSet::RecordSet(const Run& run) : block_lists_(&run.block_lists) {
  if (run.records.empty()) fail("the run holds no records; its capture ended before any attention");
  for (const auto& [key, record] : run.records) {
    records_.push_back(&record);
  }
}

void RecordSet::keep_streams(const std::vector<Stream>& streams) {
  keep_named(records_, &Site::stream, streams, "stream", "streams=");
}

void RecordSet::keep_passes(const std::vector<Pass>& passes) {
  keep_named(records_, &Site::pass, passes, "pass", "passes=");
}

void RecordSet::keep_blocks(const IndexList& blocks) {
  const auto block_of = [](const Record& record) { return record.site.block; };
  keep_numbers(records_, block_of, blocks, "block", "blocks=");
}

void RecordSet::drop_text_refiners(const IndexList& blocks, const Targets& targets) {
  const auto is_unasked = [&](const Record* record) {
    const int block = record->site.block;
    return kind_of_block(*block_lists_, block) == BlockKind::kTextRefiner && !blocks.names(block) &&
           !targets.names(block);
  };
  if (!std::ranges::all_of(records_, is_unasked)) std::erase_if(records_, is_unasked);
}

void RecordSet::keep_steps(const IndexList& steps) {
  const auto step_of = [](const Record& record) { return record.site.step; };
  keep_numbers(records_, step_of, steps, "step", "steps=");
}

void RecordSet::keep_heads(const IndexList& heads) {
  std::set<int> held;
  for (const Record* record : records_) {
    held.insert(record->heads.begin(), record->heads.end());
  }
  require_numbers({held.begin(), held.end()}, heads, "head", "heads=");
  std::erase_if(records_, [&](const Record* record) {
    const auto is_wanted = [&](int head) { return heads.contains(head); };
    return std::none_of(record->heads.begin(), record->heads.end(), is_wanted);
  });
}

Pass RecordSet::first_pass() const {
  const auto earlier = [](const Record* a, const Record* b) { return a->site.pass < b->site.pass; };
  return (*std::min_element(records_.begin(), records_.end(), earlier))->site.pass;
}

void RecordSet::keep_stage(std::optional<int> stage) {
  const auto stage_of = [](const Record& record) { return record.site.stage; };
  keep_number(records_, stage_of, stage, "stage");
}

void RecordSet::keep_evaluation(std::optional<int> evaluation) {
  const auto evaluation_of = [](const Record& record) { return record.site.evaluation; };
  keep_number(records_, evaluation_of, evaluation, "evaluation");
}

void RecordSet::keep_row(std::optional<int> row) {
  const auto row_of = [](const Record& record) { return record.row; };
  keep_number(records_, row_of, row, "row");
}

std::vector<const Record*> find_records(const Run& run, const MetricsQuery& query) {
  RecordSet set(run);
  set.keep_streams(with_stream_advice([&] { return parse_streams(query.streams, run.streams()); }));
  set.keep_stage(query.ranks() ? query.stage.value_or(set.records().back()->site.stage)
                               : query.stage);
  set.keep_passes(parse_passes(query.passes));
  set.keep_evaluation(query.ranks() ? query.evaluation.value_or(0) : query.evaluation);
  const IndexList blocks = IndexList(query.blocks, "block").numbered(run.block_lists);
  set.keep_blocks(blocks);
  if (query.ranks()) set.drop_text_refiners(blocks, {});
  set.keep_heads(IndexList(query.heads, "head"));
  set.keep_steps(IndexList(query.steps, "step"));
  set.keep_row(query.row);
  return set.records();
}

std::optional<std::string> note_defaults(const Run& run, const MetricsQuery& query) {
  if (!query.ranks()) return std::nullopt;
  return note_others(run, find_records(run, query).front()->site.stage, query.stage,
                     query.evaluation);
}

}  // namespace headscope
