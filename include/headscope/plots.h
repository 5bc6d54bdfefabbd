#pragma once

#include <optional>
#include <string>

#include "headscope/attribution.h"
#include "headscope/clip.h"
#include "headscope/compare.h"
#include "headscope/edits.h"
#include "headscope/figure.h"
#include "headscope/keep_mask.h"
#include "headscope/maps.h"
#include "headscope/roles.h"
#include "headscope/sweep.h"
#include "headscope/tracks.h"
#include "headscope/zone.h"

namespace headscope {

/// Each picture has its own defaults, and passes over the options that are not its own.
struct PlotOptions {
  std::optional<std::string> title = {};

  /// viridis, inferno, magma, plasma, hot, turbo, gray, coolwarm or diverging.
  std::optional<std::string> colormap = {};
  std::optional<int> cell_size = {};      ///< The height of a head's cell or map, in pixels.
  std::optional<double> percentile = {};  ///< Where the colours end; 1 is the highest value.

  // For maps and the grid.
  std::string frame_mode = "mean";     ///< Or max, first, all, sequence, or a list of frames.
  std::string normalize = "per_cell";  ///< Or global, per_block, per_head.
  std::optional<Clip> frames = {};     ///< The video to lay the maps over.
  double opacity = 0.6;                ///< Of the maps, over the video.

  // For the grid.
  std::optional<int> upsample = {};  ///< Pixels a token, in place of `cell_size`.
  int padding = 2;
  bool labels = true;  ///< False leaves the bare cells.

  // For curves: the size of the whole picture.
  std::optional<int> width = {};
  std::optional<int> height = {};
};

/// Blocks across and heads down, coloured by a metric. `values` is [blocks, heads].
[[nodiscard]] Figure plot_metric(const Run& run, Metric metric, const Selection& selection = {},
                                 const PlotOptions& options = {});
[[nodiscard]] Figure plot_comparison(const Comparison& comparison, const PlotOptions& options = {});
[[nodiscard]] Figure plot_zone(const ZoneRanking& ranking, const PlotOptions& options = {});

/// A head in several groups takes the highest of their scores.
[[nodiscard]] Figure plot_sweep(const SweepResult& result, const PlotOptions& options = {});

/// Of the result's first stream; `AttributionResult::part` chooses another.
[[nodiscard]] Figure plot_attribution(const AttributionResult& result,
                                      const PlotOptions& options = {});

/// A page for each frame, or one with `frame_mode` "all". `values` are the tracks' points.
[[nodiscard]] Figure plot_tracks(const Tracks& tracks, const PlotOptions& options = {});

/// `values` is [blocks, heads], of each role's number.
[[nodiscard]] Figure plot_roles(const Roles& roles, const PlotOptions& options = {});

/// A curve over the steps for each head. `values` is [heads, steps].
[[nodiscard]] Figure plot_evolution(const Run& run, Metric metric, const Selection& selection = {},
                                    const PlotOptions& options = {});

/// As `plot_metric` and `plot_evolution`, by the name of a built-in metric or a column of the run.
[[nodiscard]] Figure plot_column(const Run& run, std::string_view name,
                                 const Selection& selection = {}, const PlotOptions& options = {});
[[nodiscard]] Figure plot_column_evolution(const Run& run, std::string_view name,
                                           const Selection& selection = {},
                                           const PlotOptions& options = {});

/// A panel for each map. `values` is [maps, frames shown, rows, columns], or [maps, tokens] for
/// text and audio.
[[nodiscard]] Figure plot_maps(const Maps& maps, const PlotOptions& options = {});

/// Every head's map at once, with blocks across and heads down.
[[nodiscard]] Figure plot_grid(const Maps& maps, const PlotOptions& options = {});

[[nodiscard]] Figure plot_keep_mask(const KeepMask& mask, const PlotOptions& options = {});

/// Takes the result of `reference_weights`, and the options of `plot_maps`.
[[nodiscard]] Figure plot_reference_weights(const Tensor& weights, const PlotOptions& options = {});

/// Each routed phrase's share of the attention over time and over the frame, without and with its
/// routes. `values` is [phrases, 2, frames, rows, columns].
[[nodiscard]] Figure plot_routes(const Run& run, const Selection& selection = {},
                                 const PlotOptions& options = {});

/// When and where edits will act in a video of that grid. `values` is [edits, frames, rows,
/// columns]: a route's factor m, and another edit's gate.
[[nodiscard]] Figure plot_route_plan(const std::vector<Edit>& edits, const TokenLayout& grid,
                                     double fps, const PlotOptions& options = {});

/// The maps that a view of the grid names: key_map, query_map or diff.
[[nodiscard]] Maps maps_of_view(const Run& run, std::string_view view,
                                const Selection& selection = {}, const Execution& execution = {});

}  // namespace headscope
