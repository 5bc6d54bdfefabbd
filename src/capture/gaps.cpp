#include "capture/gaps.h"

#include <utility>

#include "core/fail.h"
#include "core/numbers.h"

namespace headscope {

void Gaps::note_non_finite(const Record& record, const Profile& profile, int batch) {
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

void Gaps::note_loss(const CallShape& call, const std::string& sentence) {
  lost_blocks_[{sentence, call.stream}].push_back(call.block);
  has_losses_ = true;
}

void Gaps::end_forward(const std::vector<std::pair<Stream, int>>& wanted,
                       const StepTracker& tracker) {
  for (const auto& [loss, blocks] : std::exchange(lost_blocks_, {})) {
    warn(fmt::format("{} {} block {} at step {} of stage {}", loss.first, name_of(loss.second),
                     format_indices(blocks), tracker.step(), tracker.stage()));
  }
  std::map<Stream, std::vector<int>> missed;
  for (const auto& [stream, block] : wanted) {
    if (!seen_.contains({stream, block})) missed[stream].push_back(block);
  }
  for (const auto& [stream, blocks] : missed) {
    warn(
        fmt::format("missed {} in block {}: no attention call was seen there; "
                    "another backend, a cache or a replaced forward bypasses it",
                    name_of(stream), format_indices(blocks)));
  }
}

void Gaps::warn(const std::string& warning) {
  if (!contains(run_.warnings, warning)) run_.warnings.push_back(warning);
}

}  // namespace headscope
