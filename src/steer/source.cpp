#include "steer/source.h"

#include <cstdlib>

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
Stream ltx_equivalent(Stream stream) {
  if (stream == Stream::kSelf) return Stream::kVideoSelf;
  return stream == Stream::kCross ? Stream::kVideoText : stream;
}

/// How far apart two windows' frames lie, summed over their places. 0 if they are the same.
int64_t distance_between(const ContextWindow& one, const ContextWindow& other) {
  const auto index_at = [](const ContextWindow& window, size_t place) -> int64_t {
    return window.indices[std::min(place, window.indices.size() - 1)];
  };
  int64_t distance = std::abs(std::ssize(one.indices) - std::ssize(other.indices));
  for (size_t place = 0; place < std::max(one.indices.size(), other.indices.size()); ++place) {
    distance += std::abs(index_at(one, place) - index_at(other, place));
  }
  return distance;
}

struct Nearby {
  Moment moment;
  int64_t distance = 0;
};

/// The first stage of the sampler call that a stage belongs to.
int call_of(const Run& run, int stage) {
  const auto trace = run.traces.lower_bound({stage});
  const bool has_trace = trace != run.traces.end() && trace->first.stage == stage;
  return has_trace ? stage - trace->second.stage_in_call : stage;
}

/// The windows of a site's step and pass, in all stages of its sampler call.
std::vector<Nearby> windows_at(const Run& run, const Site& site, const ContextWindow& live) {
  const int call = call_of(run, site.stage);
  std::vector<Nearby> nearby;
  for (const auto& [moment, trace] : run.traces) {
    if (!trace.window || moment.step != site.step || moment.pass != site.pass) continue;
    if (moment.stage - trace.stage_in_call != call) continue;
    nearby.push_back({moment, distance_between(*trace.window, live)});
  }
  return nearby;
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

Source::Source(const SourceOptions& options, const std::shared_ptr<const Run>& pivots)
    : run_(options.run ? options.run : pivots),
      use_(options.use),
      is_pivot_(!options.run),
      step_(options.step),
      stage_(options.stage) {
  for (const auto& [key, record] : run_->records) {
    const Site& site = record.site;
    if (step_.value_or(site.step) != site.step || stage_.value_or(site.stage) != site.stage) {
      continue;
    }
    for (const int head : record.heads) {
      if (!has_head(record, head)) continue;
      KeptHeads& held = held_[{ltx_equivalent(site.stream), site.block}];
      held.heads.insert(head);
      held.passes_of_heads.emplace(head, site.pass);
      held.stream = site.stream;
      stages_.insert(site.stage);
    }
  }
}

std::optional<int> Source::step_for(const StepTracker& now) const {
  return is_pivot_ && step_ ? std::max(*step_, now.first_step()) : step_;
}

bool Source::has_head(const Record& record, int head) const {
  if (use_.output) return contains(arrays::output_heads(record), head);
  if (use_.v) return contains(record.v_heads, head);
  return contains(record.qk_heads, head) || (use_.map && arrays::full_size_map(record, head));
}

bool Source::holds(Stream stream, int block, int head) const {
  const auto held = held_.find({ltx_equivalent(stream), block});
  return is_pivot_ || (held != held_.end() && held->second.heads.contains(head));
}

bool Source::holds(Stream stream, int block, int head, Pass pass) const {
  const auto held = held_.find({ltx_equivalent(stream), block});
  return is_pivot_ || (held != held_.end() && held->second.passes_of_heads.contains({head, pass}));
}

bool Source::holds_block(Stream stream, int block) const {
  return is_pivot_ || held_.contains({ltx_equivalent(stream), block});
}

std::vector<std::pair<int, int>> Source::candidates(
    const Site& site, const std::optional<ContextWindow>& window) const {
  const int evaluation = step_ ? 0 : site.evaluation;
  std::vector<Nearby> nearby = window ? windows_at(*run_, site, *window) : std::vector<Nearby>();
  if (nearby.empty()) return {{site.stage, evaluation}, {site.stage, 0}};

  std::ranges::stable_sort(nearby, {}, [&](const Nearby& one) {
    return std::pair(one.distance, step_ || one.moment.evaluation != evaluation);
  });
  std::vector<std::pair<int, int>> found;
  found.reserve(nearby.size());
  for (const Nearby& one : nearby) {
    found.emplace_back(one.moment.stage, one.moment.evaluation);
  }
  return found;
}

std::optional<std::string> Source::warning(const Record& record,
                                           const std::optional<ContextWindow>& window) const {
  const Site& site = record.site;
  const auto trace = run_->traces.find({site.stage, site.step, site.evaluation, site.pass});
  const bool has_windows = trace != run_->traces.end() && trace->second.window;
  if (has_windows && !window) {
    return "the source was sampled in context windows, so the whole clip takes from one of them";
  }
  if (!window) return std::nullopt;
  if (!has_windows) {
    return "the source was sampled without context windows, so each window takes from all of it; "
           "capture it with the same windows";
  }
  if (distance_between(*trace->second.window, *window) == 0) return std::nullopt;
  return "the source's step has other context windows, so each window takes from the nearest; a "
         "static schedule keeps them in place";
}

const Record& Source::find(const Site& live, int row, const std::vector<int>& heads,
                           const StepTracker& now) const {
  const std::optional<ContextWindow>& window = now.forward().window;
  Site site = live;
  const auto held = held_.find({ltx_equivalent(live.stream), live.block});
  if (held != held_.end()) site.stream = held->second.stream;
  site.step = step_for(now).value_or(live.step);
  if (!stages_.empty() && !stages_.contains(live.stage)) {
    const auto is_same_expert = [&](int stage) {
      return run_->stages.at(stage).model == now.forward().layouts.model;
    };
    const auto same = std::find_if(stages_.rbegin(), stages_.rend(), is_same_expert);
    site.stage = same == stages_.rend() ? *stages_.rbegin() : *same;
  }
  // An import of a negative prompt has no cond to fall back on, so any pass comes last.
  std::vector<Pass> passes = parse_passes("all");
  passes.insert(passes.begin(), live.pass);
  for (const Pass pass : passes) {
    site.pass = pass;
    for (const auto& [stage, evaluation] : candidates(site, window)) {
      const Site theirs{stage, site.step, evaluation, pass, site.stream, site.block};
      for (const int source_row : {row, 0}) {
        const auto found = run_->records.find({theirs, source_row});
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
      if (ltx_equivalent(record.site.stream) != ltx_equivalent(stream) || !has_head(record, head))
        continue;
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
  std::pair<const char*, const char*> lack = {"q and k", "keep_qk"};
  if (use_.v) lack = {"v", "keep_qkv"};
  if (use_.output) lack = {"the output", "keep_output"};
  fail(
      "the source lacks {} of {}; of {} it holds {}; capture it with {}=, or change the edit's "
      "targets, steps= or source_step=",
      lack.first, wanted, name_of(stream), held, lack.second);
}

}  // namespace headscope
