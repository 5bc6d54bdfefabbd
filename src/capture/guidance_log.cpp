#include "capture/guidance_log.h"

#include <cmath>

#include "core/convert.h"
#include "core/fail.h"
#include "core/numbers.h"

namespace headscope {

std::set<Pass> GuidanceLog::passes() const {
  return {tracker_.forward().passes.begin(), tracker_.forward().passes.end()};
}

PassTrace& GuidanceLog::trace_of(Pass pass) {
  const Site site = tracker_.site(pass, {}, 0);
  return run_.traces[{site.stage, site.step, site.evaluation, pass}];
}

void GuidanceLog::begin_forward() {
  if (step_ != std::pair(tracker_.stage(), tracker_.step())) predictions_.clear();
  step_ = {tracker_.stage(), tracker_.step()};
  const Forward& forward = tracker_.forward();
  for (const Pass pass : passes()) {
    PassTrace& trace = trace_of(pass);
    trace.sigma = forward.sigma;
    for (size_t modality = 0; modality < kModalityNames.size(); ++modality) {
      const std::optional<Guider>& guider = forward.guiders.at(modality);
      if (!guider) continue;
      trace.weights.at(modality) = guider->weight(pass);
      if (guider->skip_step == 0) continue;
      add_note(
          fmt::format("With skip_step={}, the {} is computed only at steps that {} divides; the "
                      "others reuse a result.",
                      guider->skip_step, kModalityNames.at(modality), guider->skip_step + 1));
    }
  }
}

void GuidanceLog::add_call(Stream stream, int block, std::optional<Pass> thrown_away) {
  for (const Pass pass : passes()) {
    if (pass == thrown_away) {
      add_skip(stream, block, pass, {});
      continue;
    }
    PassTrace& trace = trace_of(pass);
    const auto skipped = trace.skipped.find({stream, block});
    if (skipped == trace.skipped.end() || !skipped->second.empty()) trace.ran[stream].insert(block);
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
  const int64_t batch = denoised.shape().front();
  for (int64_t row = 0; row < batch; ++row) {
    const auto [pass, number] = tracker_.row_of(row, batch);
    const int evaluation = tracker_.site(pass, {}, 0).evaluation;
    predictions_[{modality, evaluation, pass}][number] = convert(denoised[row], DType::kFloat32);
    if (saw_non_finite_ ||
        all_finite(predictions_[{modality, evaluation, pass}][number].values<const float>()))
      continue;
    saw_non_finite_ = true;
    add_note(fmt::format("The {} turned to NaN or infinity in the {} pass, at step {} of stage {}.",
                         kModalityNames.at(static_cast<size_t>(modality)), name_of(pass),
                         tracker_.step(), tracker_.stage()));
  }
  // Cond may come after the passes that are compared with it.
  for (const Pass pass : {Pass::kUncond, Pass::kPerturbed, Pass::kIsolated}) {
    if (passes().contains(pass) || passes().contains(Pass::kCond)) {
      compare_with_cond(modality, pass);
    }
  }
}

void GuidanceLog::compare_with_cond(Modality modality, Pass pass) {
  const int evaluation =
      tracker_.site(passes().contains(pass) ? pass : Pass::kCond, {}, 0).evaluation;
  const std::map<int, Tensor>& conds = predictions_[{modality, evaluation, Pass::kCond}];
  double of_cond = 0;
  double of_difference = 0;
  bool compared = false;
  for (const auto& [row, prediction] : predictions_[{modality, evaluation, pass}]) {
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
  if (!compared) return;
  PassTrace& trace = run_.traces[{tracker_.stage(), tracker_.step(), evaluation, pass}];
  trace.differences.at(static_cast<size_t>(modality)) = std::sqrt(of_difference / of_cond);
}

}  // namespace headscope
