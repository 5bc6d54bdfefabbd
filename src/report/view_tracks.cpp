// The tracks of points all over the first frame, so that the page can answer any click.
#include <cmath>

#include "core/numbers.h"
#include "headscope/error.h"
#include "headscope/tracks.h"
#include "report/view.h"

namespace headscope::report {
namespace {

constexpr int64_t kMostAlongASide = 20;

bool can_track(const Run& run, const Record& record, const ReportOptions& options) {
  const Site& site = record.site;
  const std::optional<TokenLayout>& grid = run.layouts_of(record).video;
  return is_video_self_attention(site.stream) && !record.qk_heads.empty() &&
         options.stage.value_or(site.stage) == site.stage && site.pass == Pass::kCond &&
         site.evaluation == 0 && grid && grid->frames > 1 && grid->tokens() == record.queries &&
         record.queries == record.keys;
}

/// At the centres of tokens, in a frame whose tokens are one pixel wide.
std::vector<TrackPoint> points_on(const TokenLayout& grid) {
  const int64_t stride = ceil_div(std::max(grid.rows, grid.columns), kMostAlongASide);
  std::vector<TrackPoint> points;
  for (int64_t row = 0; row < grid.rows; row += stride) {
    for (int64_t column = 0; column < grid.columns; column += stride) {
      points.push_back({0, static_cast<double>(column) + 0.5, static_cast<double>(row) + 0.5});
    }
  }
  return points;
}

}  // namespace

Json encode_tracks(const Run& run, const ReportOptions& options, const Execution& execution) {
  const auto last = std::find_if(run.records.rbegin(), run.records.rend(), [&](const auto& entry) {
    return can_track(run, entry.second, options);
  });
  if (last == run.records.rend()) return {};
  const Site& site = last->second.site;
  const TokenLayout grid = run.layouts_of(last->second).video.value();
  const std::array size = {grid.columns, grid.rows};
  const Selection selection{.stream = std::string(name_of(site.stream)), .stage = site.stage};
  try {
    const Tracks tracks = track(run, points_on(grid), {size}, selection, execution);
    return {{"stage", site.stage},
            {"frames", grid.frames},
            {"rows", grid.rows},
            {"columns", grid.columns},
            {"points", encode(tracks.points)},
            {"visible", encode(tracks.visible)},
            {"caption", tracks.remarks.caption},
            {"notes", tracks.remarks.notes}};
  } catch (const UsageError&) {
    return {};  // As when every kept head is NaN, which the page says elsewhere.
  }
}

}  // namespace headscope::report
