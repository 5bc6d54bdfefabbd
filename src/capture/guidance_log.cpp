#include "capture/guidance_log.h"

#include <cmath>
#include <utility>

#include "core/convert.h"
#include "core/fail.h"
#include "core/numbers.h"

namespace headscope {
namespace {

/// The norm of cond less the other pass, over that of cond, in the rows that both have.
std::optional<double> relative_difference(const std::map<int, Tensor>& conds,
                                          const std::map<int, Tensor>& others) {
  double of_cond = 0;
  double of_difference = 0;
  bool compared = false;
  for (const auto& [row, prediction] : others) {
    const auto cond = conds.find(row);
    if (cond == conds.end() || cond->second.shape() != prediction.shape()) continue;
    const std::span<const float> own = cond->second.values<const float>();
    const std::span<const float> other = prediction.values<const float>();
    for (size_t i = 0; i < own.size(); ++i) {
      const double difference = own[i] - other[i];
      of_cond += double{own[i]} * own[i];
      of_difference += difference * difference;
    }
    compared = true;
  }
  if (!compared) return std::nullopt;
  return std::sqrt(of_difference / of_cond);
}

}  // namespace

std::set<Pass> GuidanceLog::passes() const {
  return {tracker_.forward().passes.begin(), tracker_.forward().passes.end()};
}

Moment GuidanceLog::moment_of(Pass pass) const {
  const Site site = tracker_.site(pass, {}, 0);
  return {site.stage, site.step, site.evaluation, pass};
}

PassTrace& GuidanceLog::trace_of(Pass pass) {
  const Forward& forward = tracker_.forward();
  const auto [entry, is_new] = run_.traces.try_emplace(moment_of(pass));
  PassTrace& trace = entry->second;
  if (is_new) {
    trace.sigma = forward.sigma;
    trace.window = forward.window;
    trace.stage_in_call = forward.window ? tracker_.stage_in_call() : 0;
  }
  return trace;
}

void GuidanceLog::begin_forward() {
  const std::pair step(tracker_.stage() - tracker_.stage_in_call(), tracker_.step());
  if (std::exchange(step_, step) != step) predictions_.clear();
  calls_ = {};
  const Forward& forward = tracker_.forward();
  for (const Pass pass : passes()) {
    PassTrace& trace = trace_of(pass);
    if (forward.weight) {
      trace.weights.fill(*forward.weight);
      continue;
    }
    for (size_t modality = 0; modality < kModalityNames.size(); ++modality) {
      const std::optional<Guider>& guider = forward.guiders.at(modality);
      if (!guider) continue;
      if (pass <= Pass::kIsolated) trace.weights.at(modality) = guider->weight(pass);
      if (guider->skip_step == 0) continue;
      add_note(
          fmt::format("With skip_step={}, the {} is computed only at steps that {} divides; the "
                      "others reuse a result.",
                      guider->skip_step, kModalityNames.at(modality), guider->skip_step + 1));
    }
  }
}

void GuidanceLog::add_call(const CallShape& call, std::optional<Pass> thrown_away) {
  const Stream stream = call.stream;
  const int block = call.block;
  for (const Pass pass : call.is_nag ? std::set{Pass::kNag} : passes()) {
    if (pass == thrown_away) {
      add_skip(stream, block, pass, {});
      continue;
    }
    PassTrace& trace = trace_of(pass);
    const auto skipped = trace.skipped.find({stream, block});
    if (skipped == trace.skipped.end() || !skipped->second.empty()) trace.ran[stream].insert(block);
  }
}

void GuidanceLog::add_hidden(Stream stream, int block, const std::string& cause) {
  calls_.note_hidden(stream, block, cause);
  for (const Pass pass : passes()) {
    trace_of(pass).not_seen[stream].insert(block);
  }
}

void GuidanceLog::end_forward() {
  using StreamsOfBlocks = std::map<std::string, std::vector<std::string_view>>;
  std::map<std::string, StreamsOfBlocks> by_cause;
  for (const auto& [stream, blocks, cause] : calls_.hidden()) {
    by_cause[cause][blocks].push_back(name_of(stream));
  }
  for (const auto& [cause, streams_of_blocks] : by_cause) {
    std::vector<std::string> places;
    for (const auto& [blocks, streams] : streams_of_blocks) {
      places.push_back(fmt::format("{} in block {}", fmt::join(streams, ", "), blocks));
    }
    add_note(fmt::format("No call was seen of {}: {} skips or hides it.", fmt::join(places, "; "),
                         cause));
  }
}

void GuidanceLog::add_skip(Stream stream, int block, std::optional<Pass> pass,
                           const std::vector<int>& heads) {
  for (const Pass one : passes()) {
    if (pass.value_or(one) != one) continue;
    const auto [entry, is_new] = trace_of(one).skipped.try_emplace({stream, block});
    if (heads.empty()) entry->second.clear();
    if (is_new || !entry->second.empty()) entry->second.insert(heads.begin(), heads.end());
  }
}

void GuidanceLog::add_note(const std::string& note) {
  if (!contains(run_.guidance_notes, note)) run_.guidance_notes.push_back(note);
}

void GuidanceLog::add_edit(Pass pass) {
  trace_of(pass).edited = true;
}

void GuidanceLog::add_prediction(Modality modality, const Tensor& denoised) {
  const auto of_same_latents = [&](Pass pass) -> std::map<Moment, Rows>& {
    const int64_t id = tracker_.forward().latents_id.value_or(moment_of(pass).evaluation);
    return predictions_[{modality, tracker_.stage(), id}];
  };
  const int64_t batch = denoised.shape().front();
  for (int64_t row = 0; row < batch; ++row) {
    const auto [pass, number] = tracker_.row_of(row, batch);
    const Tensor prediction = denoised[row];
    of_same_latents(pass)[moment_of(pass)][number] = prediction;
    if (saw_non_finite_ || all_finite(prediction.values<const float>())) continue;
    saw_non_finite_ = true;
    add_note(fmt::format("The {} turned to NaN or infinity in the {} pass, at step {} of stage {}.",
                         kModalityNames.at(static_cast<size_t>(modality)), name_of(pass),
                         tracker_.step(), tracker_.stage()));
  }
  std::set<const std::map<Moment, Rows>*> compared;
  for (const Pass pass : passes()) {
    const std::map<Moment, Rows>& predictions = of_same_latents(pass);
    if (compared.insert(&predictions).second) compare_with_cond(modality, predictions);
  }
}

void GuidanceLog::compare_with_cond(Modality modality, const std::map<Moment, Rows>& predictions) {
  const auto cond = std::ranges::find(predictions, Pass::kCond,
                                      [](const auto& entry) { return entry.first.pass; });
  if (cond == predictions.end()) return;
  const auto is_new = [&](const Moment& moment) {
    return passes().contains(moment.pass) && moment == moment_of(moment.pass);
  };
  for (const auto& [moment, rows] : predictions) {
    // Cond may come after the passes that are compared with it.
    if (moment.pass == Pass::kCond || !(is_new(moment) || is_new(cond->first))) continue;
    if (const std::optional<double> difference = relative_difference(cond->second, rows)) {
      run_.traces[moment].differences.at(static_cast<size_t>(modality)) = *difference;
    }
  }
}

}  // namespace headscope
