// The overview of all heads' maps.
#include <cmath>

#include "core/choice.h"
#include "figures/head_axes.h"
#include "figures/map_views.h"

namespace headscope {
namespace {

constexpr int64_t kStripColumns = 64;
constexpr int kStripHeight = 12;

std::vector<BlockHead> heads_of(const Maps& maps) {
  std::vector<BlockHead> pairs;
  for (const Maps::Label& label : maps.labels) {
    if (!label.block || !label.head || label.name != maps.labels.front().name) {
      fail("a grid has one map for each head; choose one word, and no mean over heads");
    }
    pairs.emplace_back(*label.block, *label.head);
  }
  return pairs;
}

/// Pixels a token, such that the picture is about the size of a screen where it can be.
int choose_upsample(const MapViews& views, const HeadTable& table, const PlotOptions& options) {
  if (options.upsample) return checked_option("upsample", *options.upsample, 1, 64);
  if (options.cell_size) {
    return std::max(1, checked_option("cell_size", *options.cell_size, 1, 4096) / views.rows());
  }
  const int64_t stacked = std::ssize(views.pages().front());
  const int64_t across = 1600 / (std::ssize(table.blocks) * views.columns());
  const int64_t down = 1200 / (std::ssize(table.heads) * views.rows() * stacked);
  return static_cast<int>(std::clamp<int64_t>(std::min(across, down), 1, 16));
}

}  // namespace

Figure plot_grid(const Maps& maps, const PlotOptions& options) {
  MapViews views(maps, options, kStripColumns);
  const std::vector<BlockHead> pairs = heads_of(maps);
  const HeadTable table(pairs);
  std::vector<int64_t> map_at(table.size(), -1);
  for (int64_t map = 0; map < std::ssize(pairs); ++map) {
    map_at[table.place(pairs[map])] = map;
  }
  const int upsample = choose_upsample(views, table, options);
  const int width = upsample * views.columns();
  const int height = maps.layout
                         ? std::max(1, static_cast<int>(std::lround(width / views.aspect())))
                         : std::max(kStripHeight, upsample);
  const int padding = checked_option("padding", options.padding, 0, 64);

  Figure figure = views.figure();
  for (const std::vector<int>& shown : views.pages()) {
    const HeadAxes axes{table, width, height * static_cast<int>(shown.size()), padding,
                        padding + 2};
    Drawing cells = axes.blank();
    for (int64_t place = 0; place < table.size(); ++place) {
      Rectangle area = axes.cell(place);
      area.height = height;
      for (const int view : shown) {
        cells.add(map_at[place] < 0 ? Cells{area, 1, 1, {std::nullopt}}
                                    : views.paint(map_at[place], view, area));
        area.y += height;
      }
    }
    if (options.labels) {
      FigureFrame figure_frame = views.figure_frame(shown);
      figure_frame.zoom = std::clamp(cells.width / 1400, 1.0, 4.0);
      figure_frame.bar->shows_missing =
          figure_frame.bar->shows_missing || std::ssize(pairs) < table.size();
      if (!maps.layout) {
        figure_frame.caption += fmt::format(". Each cell runs over {}s 0-{}", maps.token_kind,
                                            maps.values.shape()[1] - 1);
      }
      if (shown.size() > 1) figure_frame.caption += ". Frames run down each cell";
      cells = figure_frame.around(axes.label(std::move(cells), figure_frame.zoom));
    }
    figure.pages.push_back(std::make_shared<Drawing>(std::move(cells)));
  }
  return figure;
}

Maps maps_of_view(const Run& run, std::string_view view, const Selection& selection,
                  const Execution& execution) {
  const std::string chosen =
      parse_choice("view", view, {"key_map", "query_map", "diff", "key", "query"});
  if (chosen == "diff") return difference_maps(run, selection, execution);
  return chosen.starts_with("key") ? key_maps(run, selection, execution)
                                   : query_maps(run, selection, execution);
}

}  // namespace headscope
