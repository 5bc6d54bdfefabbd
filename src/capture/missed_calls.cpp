#include "capture/missed_calls.h"

#include <utility>

#include "core/fail.h"
#include "core/numbers.h"
#include "store/limits.h"

namespace headscope {

void MissedCalls::begin_forward() {
  calls_ = {};
  skipped_.begin_forward();
}

void MissedCalls::note_non_finite(const Record& record, const Profile& profile, int batch) {
  constexpr int kMostSites = 10;  // A generation that has turned to NaN does so at thousands.
  std::vector<int> heads;
  for (const auto& [row, head] : profile.non_finite) {
    if (row == batch) heads.push_back(record.heads.at(index_of(profile.heads, head).value()));
  }
  if (heads.empty()) return;
  if (++non_finite_sites_ > kMostSites) {
    warn("more sites have NaN or infinite input; their metrics are NaN too");
    return;
  }
  warn(fmt::format("head {} has NaN or infinite input at {}, row {}; its metrics are NaN",
                   format_indices(heads), record.site.describe(), record.row));
}

void MissedCalls::note_loss(const CallShape& call, const std::string& sentence) {
  lost_blocks_[{sentence, call.stream}].push_back(call.block);
  has_losses_ = true;
}

void MissedCalls::end_forward(const std::vector<std::pair<Stream, int>>& wanted) {
  for (const auto& [loss, blocks] : std::exchange(lost_blocks_, {})) {
    warn(fmt::format("{} {} block {} at step {} of stage {}", loss.first, name_of(loss.second),
                     format_indices(blocks), tracker_.step(), tracker_.stage()));
  }
  const SkippedBlocks::Sites skipped = skipped_.end_forward(calls_, wanted);
  SkippedBlocks::Sites never_seen = wanted;
  std::erase_if(never_seen, [&](const auto& site) { return contains(skipped, site); });
  for (const auto& [stream, blocks, cause] : calls_.missed_among(never_seen)) {
    warn(
        fmt::format("missed {} in block {}: no attention call was seen there; {} skips or hides it",
                    name_of(stream), blocks, cause));
  }
}

std::vector<std::string> MissedCalls::skipped_blocks() const {
  std::vector<std::string> warnings = skipped_.describe_blocks([&](const Site& site) {
    return filter_.wants(site.stream, site.block) && filter_.steps.contains(site.step) &&
           contains(filter_.passes, site.pass);
  });
  for (std::string& text : warnings) {
    text =
        fmt::format("the run lacks {}: no attention call was seen there, {}", text, kAsUnderCache);
  }
  return warnings;
}

void MissedCalls::warn_of_skipped_blocks() {
  for (const std::string& warning : skipped_blocks()) {
    warn(warning);
  }
}

std::vector<std::string> MissedCalls::skipped_steps() const {
  std::vector<std::string> warnings =
      skipped_.describe_steps([&](int, int step) { return filter_.steps.contains(step); });
  for (std::string& text : warnings) {
    text = fmt::format("the run lacks every block at {}: the model did not run, {}", text,
                       kAsUnderCache);
  }
  return warnings;
}

void MissedCalls::warn(const std::string& warning) {
  const int64_t count = std::ssize(run_.warnings);
  if (count > limits::kWarnings || contains(run_.warnings, warning)) return;
  run_.warnings.push_back(count < limits::kWarnings ? warning : "further warnings are left out");
}

}  // namespace headscope
