#pragma once

#include <array>
#include <optional>
#include <vector>

#include "headscope/run.h"
#include "headscope/selection.h"
#include "headscope/table.h"

/// Follows points through a clip by the scores of kept q and k; see docs/tracks.md.
namespace headscope {

struct TrackPoint {
  int frame = 0;  ///< Of the grid.
  double x = 0;   ///< In pixels.
  double y = 0;
};

/// Reads "frame,x,y".
[[nodiscard]] TrackPoint parse_track_point(std::string_view text);

struct TrackOptions {
  /// Width and height. Default: the grid's, by its compression.
  std::optional<std::array<int64_t, 2>> frame_size = {};
  int best = 4;  ///< How many of the ranked heads are used.
};

struct Tracks {
  /// Of points all over the clip that were followed to other frames and back.
  struct HeadScore {
    int block = 0;
    int head = 0;
    double score = 0;     ///< The share that moved and returned.
    double returned = 0;  ///< The share that came back to within a token.
    double stayed = 0;    ///< The share that did not move.
  };

  std::vector<TrackPoint> queries;
  Tensor points;      ///< fp32 [queries, frames, x and y]
  Tensor confidence;  ///< fp32 [queries, frames]: the weight of the best match in its frame.
  Tensor visible;     ///< fp32 [queries, frames]: 1 if that match leads back to the query, or 0.

  std::vector<HeadScore> heads;  ///< The best first.
  int used = 0;                  ///< So many of them made the tracks.
  TokenLayout grid;
  std::array<int64_t, 2> frame_size = {};
  Remarks remarks;
  std::optional<ContextWindow> window = {};

  [[nodiscard]] Table table() const;  ///< A row for each query and frame.
  [[nodiscard]] Table head_table() const;
};

/// Of several kept steps, the default is the middle one; of several videos, the first.
[[nodiscard]] Tracks track(const Run& run, const std::vector<TrackPoint>& points,
                           const TrackOptions& options = {}, const Selection& selection = {},
                           const Execution& execution = {});

}  // namespace headscope
