// Each frame with the points in it, and the way that they have come.
#include <cmath>

#include "core/choice.h"
#include "core/numbers.h"
#include "figures/figure_frame.h"
#include "images/frames.h"

namespace headscope {
namespace {

constexpr Colour kNoVideo = {60, 64, 72};
constexpr int64_t kPanelsAcross = 4;

class TrackPainter {
 public:
  TrackPainter(const Tracks& tracks, const PlotOptions& options, int usual_height)
      : tracks_(tracks),
        video_(options.frames),
        colours_(options.colormap.value_or("turbo")),
        size_{static_cast<double>(tracks.frame_size[0]), static_cast<double>(tracks.frame_size[1])},
        height_(checked_option("cell_size", options.cell_size.value_or(usual_height), 16, 2048)),
        width_(std::max(1.0, std::round(height_ * size_[0] / size_[1]))) {
    check_picture_size(width_, height_ * static_cast<double>(tracks.grid.frames));
  }

  [[nodiscard]] Drawing draw(int64_t frame) const {
    Drawing picture{width_, height_, {backdrop(frame)}};
    for (int64_t point = 0; point < std::ssize(tracks_.queries); ++point) {
      draw_point(point, frame, picture);
    }
    Drawing panel;
    panel.add(Text{0, 6, fmt::format("frame {}", frame), kLabelSize, Align::kStart, kMutedInk});
    panel.place(std::move(picture), 0, 16);
    return panel;
  }

 private:
  [[nodiscard]] Cells backdrop(int64_t frame) const {
    const Rectangle area{0, 0, width_, height_};
    if (!video_) return {area, 1, 1, {kNoVideo}};
    Cells cells{area, static_cast<int>(width_), static_cast<int>(height_), {}};
    const int64_t index = frame_for_latent(*video_, frame, tracks_.grid, tracks_.window);
    const Pixels pixels = pixels_of(read_opaque_frame(*video_, index), cells.columns, cells.rows);
    cells.colours.assign(pixels.colours.begin(), pixels.colours.end());
    return cells;
  }

  /// A hidden point is left out, and its trail goes on from where it was last seen.
  void draw_point(int64_t point, int64_t frame, Drawing& picture) const {
    const std::span<const float> visible = tracks_.visible.values<const float>({point});
    if (visible[frame] == 0) return;
    const double share =
        (static_cast<double>(point) + 1) / (static_cast<double>(tracks_.queries.size()) + 1);
    Line trail{{}, colours_.levels()[static_cast<size_t>(share * ColourMap::kLevels)], 1.5};
    for (int64_t earlier = 0; earlier <= frame; ++earlier) {
      if (visible[earlier] == 0) continue;
      const std::span<const float> place = tracks_.points.values<const float>({point, earlier});
      trail.points.push_back({width_ * std::clamp(place[0] / size_[0], 0.0, 1.0),
                              height_ * std::clamp(place[1] / size_[1], 0.0, 1.0)});
    }
    picture.add(trail);
    picture.add(Line{{trail.points.back()}, kPaper, 9});
    picture.add(Line{{trail.points.back()}, trail.colour, 6});
  }

  const Tracks& tracks_;
  std::optional<Clip> video_;
  ColourMap colours_;
  std::array<double, 2> size_;  ///< Of the video.
  double height_;
  double width_;
};

}  // namespace

Figure plot_tracks(const Tracks& tracks, const PlotOptions& options) {
  if (tracks.queries.empty()) fail("there is no track to draw; give some points");
  const bool is_sheet =
      options.frame_mode != PlotOptions().frame_mode &&
      parse_choice("frame_mode", options.frame_mode, {"sequence", "all"}) == "all";
  const TrackPainter painter(tracks, options, is_sheet ? 176 : 352);
  const FigureFrame frame{options.title.value_or("Tracks"), tracks.remarks.caption};
  Figure figure{.values = tracks.points, .notes = tracks.remarks.notes};
  if (options.frames) note_misfit(*options.frames, tracks.grid, tracks.window, figure.notes);

  Drawing page;
  for (int64_t index = 0; index < tracks.grid.frames; ++index) {
    Drawing panel = painter.draw(index);
    const int64_t row = is_sheet ? index / kPanelsAcross : 0;
    const int64_t column = is_sheet ? index % kPanelsAcross : 0;
    const double x = static_cast<double>(column) * (panel.width + 8);
    const double y = static_cast<double>(row) * (panel.height + 8);
    page.place(std::move(panel), x, y);
    if (is_sheet && index + 1 < tracks.grid.frames) continue;
    figure.pages.push_back(std::make_shared<Drawing>(frame.around({std::exchange(page, {}), {}})));
  }
  return figure;
}

}  // namespace headscope
