#pragma once

#include <map>
#include <string>
#include <vector>

#include "figures/figure_frame.h"

namespace headscope {

/// Maps as pictures show them: reduced over frames, scaled and coloured. A view is one frame of a
/// map, or its mean or maximum over frames. Text and audio have one view, of one row.
class MapViews {
 public:
  /// Tokens without a grid are pooled by their maximum into at most `max_columns`.
  MapViews(const Maps& maps, const PlotOptions& options, int64_t max_columns);

  [[nodiscard]] int64_t views() const { return values_.shape()[1]; }
  [[nodiscard]] int rows() const { return static_cast<int>(values_.shape()[2]); }
  [[nodiscard]] int columns() const { return static_cast<int>(values_.shape()[3]); }

  /// The views of each page.
  [[nodiscard]] std::vector<std::vector<int>> pages() const;

  /// The frame that a view shows, unless it is of all frames.
  [[nodiscard]] std::optional<int> frame(int view) const;

  /// Width over height: the video's if the maps lie over one, and otherwise the grid's.
  [[nodiscard]] double aspect() const;

  /// Whether all maps have one range of colours, so that the colour bar gives their values.
  [[nodiscard]] bool share_range() const { return ranges_.size() == 1; }
  [[nodiscard]] const ValueRange& range(int64_t map) const { return ranges_[group_[map]]; }

  [[nodiscard]] Cells paint(int64_t map, int view, const Rectangle& area);

  /// With the caption of the page that holds these views.
  [[nodiscard]] FigureFrame figure_frame(const std::vector<int>& views) const;

  /// With no pages yet.
  [[nodiscard]] Figure figure() const;

 private:
  void choose_frames();
  void reduce_frames();
  void pool_tokens(int64_t max_columns);
  void find_ranges();
  [[nodiscard]] const Tensor& backdrop(int view, int width, int height);
  [[nodiscard]] int64_t video_frame(int view) const;

  const Maps& maps_;
  const PlotOptions& options_;
  ColourMap colours_;
  std::string mode_;
  std::string normalize_;
  std::vector<int> frames_;  ///< Empty for a mean or maximum.
  Tensor values_;            ///< [maps, views, rows, columns]
  std::vector<ValueRange> ranges_;
  std::vector<int64_t> group_;  ///< Each map's range.
  std::map<int, Tensor> backdrops_;
};

}  // namespace headscope
