#include "steer/source.h"

#include "core/fail.h"
#include "core/numbers.h"
#include "core/text.h"
#include "headscope/selectors.h"
#include "store/arrays.h"

namespace headscope {
namespace {

std::optional<TokenLayout> if_it_has(const std::optional<TokenLayout>& layout, int64_t tokens) {
  return layout && layout->tokens() == tokens ? layout : std::nullopt;
}

/// Dumps of tensors have the streams of other models, and imports those of LTX-2; they mix.
Stream kind_of(Stream stream) {
  if (stream == Stream::kSelf) return Stream::kVideoSelf;
  return stream == Stream::kCross ? Stream::kVideoText : stream;
}

}  // namespace

std::optional<TokenLayout> query_layout(const Stage& stage, Stream stream, int64_t queries) {
  return if_it_has(has_audio_queries(stream) ? stage.audio : stage.video, queries);
}

std::optional<TokenLayout> key_layout(const Stage& stage, Stream stream, int64_t keys) {
  if (is_self_attention(stream)) return query_layout(stage, stream, keys);
  if (!is_cross_modal(stream)) return std::nullopt;
  return if_it_has(has_audio_queries(stream) ? stage.video : stage.audio, keys);
}

Source::Source(const Edit& edit, std::shared_ptr<const Run> run)
    : run_(std::move(run)),
      use_(Use::of(edit)),
      is_pivot_(!edit.source),
      step_(edit.source_step),
      stage_(edit.source_stage) {
  for (const auto& [key, record] : run_->records) {
    const Site& site = record.site;
    if (step_.value_or(site.step) != site.step || stage_.value_or(site.stage) != site.stage) {
      continue;
    }
    for (const int head : record.heads) {
      if (!has_head(record, head)) continue;
      Held& held = held_[{kind_of(site.stream), site.block}];
      held.heads.insert(head);
      held.passes_of_heads.emplace(head, site.pass);
      held.stream = site.stream;
      stages_.insert(site.stage);
    }
  }
}

bool Source::has_head(const Record& record, int head) const {
  if (use_.v) return contains(record.v_heads, head);
  return contains(record.qk_heads, head) || (use_.map && arrays::full_size_map(record, head));
}

bool Source::holds(Stream stream, int block, int head) const {
  const auto held = held_.find({kind_of(stream), block});
  return is_pivot_ || (held != held_.end() && held->second.heads.contains(head));
}

bool Source::holds(Stream stream, int block, int head, Pass pass) const {
  const auto held = held_.find({kind_of(stream), block});
  return is_pivot_ || (held != held_.end() && held->second.passes_of_heads.contains({head, pass}));
}

const Record& Source::find(const Site& live, int row, const std::vector<int>& heads) const {
  Site site = live;
  const auto held = held_.find({kind_of(live.stream), live.block});
  if (held != held_.end()) site.stream = held->second.stream;
  site.step = step_.value_or(live.step);
  if (!stages_.empty() && !stages_.contains(live.stage)) site.stage = *stages_.rbegin();
  // An import of a negative prompt has no cond to fall back on, so any pass comes last.
  for (const Pass pass :
       {live.pass, Pass::kCond, Pass::kUncond, Pass::kPerturbed, Pass::kIsolated}) {
    for (const int evaluation : {step_ ? 0 : live.evaluation, 0}) {
      for (const int source_row : {row, 0}) {
        site.pass = pass;
        site.evaluation = evaluation;
        const auto found = run_->records.find({site, source_row});
        const auto is_held = [&](int head) { return has_head(found->second, head); };
        if (found != run_->records.end() && std::ranges::all_of(heads, is_held)) {
          return found->second;
        }
      }
    }
  }
  if (is_pivot_) {
    fail(
        "{} block {} did not run in step {}, so there is nothing to hold; choose another "
        "source_step=",
        name_of(live.stream), live.block, site.step);
  }
  fail_without(live.stream, fmt::format("{}:{} at step {} of stage {}", live.block,
                                        format_indices(heads), site.step, site.stage));
}

void Source::fail_without(Stream stream, const std::string& wanted) const {
  std::map<int, std::vector<int>> heads_of_block;
  std::map<int, std::vector<int>> steps_of_stage;
  for (const auto& [key, record] : run_->records) {
    for (const int head : record.heads) {
      if (kind_of(record.site.stream) != kind_of(stream) || !has_head(record, head)) continue;
      heads_of_block[record.site.block].push_back(head);
      steps_of_stage[record.site.stage].push_back(record.site.step);
    }
  }
  std::vector<std::string> entries;
  for (const auto& [block, heads] : heads_of_block) {
    entries.push_back(fmt::format("{}:{}", block, format_indices(heads)));
  }
  std::string held =
      entries.empty() ? "none" : excerpt(fmt::format("{}", fmt::join(entries, " | ")), 200);
  for (const auto& [stage, steps] : steps_of_stage) {
    held += fmt::format(", at step {} of stage {}", format_indices(steps), stage);
  }
  fail(
      "the source lacks {} of {}; of {} it holds {}; capture it with {}=, or change the edit's "
      "targets, steps= or source_step=",
      use_.v ? "v" : "q and k", wanted, name_of(stream), held, use_.v ? "keep_qkv" : "keep_qk");
}

}  // namespace headscope
