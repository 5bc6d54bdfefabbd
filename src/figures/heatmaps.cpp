// Pictures with one colour for each head.
#include "analysis/head_set.h"
#include "analysis/ranking.h"
#include "core/numbers.h"
#include "figures/font.h"
#include "figures/head_axes.h"

namespace headscope {
namespace {

struct Heatmap {
  std::string title;
  std::string quantity;
  Remarks remarks;
  std::vector<HeadValue> values = {};
  std::string colormap = "viridis";
  double percentile = 1;
  std::optional<double> neutral = {};  ///< Where a diverging colour map has its middle.
  bool always_centred = false;
  bool is_never_negative = false;
};

std::string summarize(std::vector<HeadValue> values) {
  constexpr size_t kListed = 5;
  std::erase_if(values, [](const HeadValue& one) { return std::isnan(one.value); });
  rank_heads(values, [](const HeadValue& one) { return one.value; });
  std::vector<double> numbers;
  std::vector<std::string> entries;
  for (const HeadValue& one : values) {
    numbers.push_back(one.value);
    entries.push_back(fmt::format("{}:{} ({:.4g})", one.block, one.head, one.value));
  }
  const auto listed = static_cast<int64_t>(std::min(kListed, entries.size()));
  return fmt::format("{}\nhighest: {}\nlowest: {}", Statistics::of(numbers).describe(),
                     fmt::join(entries.begin(), entries.begin() + listed, ", "),
                     fmt::join(entries.rbegin(), entries.rbegin() + listed, ", "));
}

Figure draw_heatmap(const Heatmap& heatmap, const PlotOptions& options,
                    const std::optional<Drawing>& inset = {}) {
  std::vector<BlockHead> pairs;
  for (const HeadValue& one : heatmap.values) {
    pairs.emplace_back(one.block, one.head);
  }
  const HeadTable table(pairs);
  Figure figure{.values = Tensor::full({std::ssize(table.blocks), std::ssize(table.heads)}, kNaN),
                .summary = summarize(heatmap.values),
                .notes = heatmap.remarks.notes};
  const std::span<float> values = figure.values.values<float>();
  for (const HeadValue& one : heatmap.values) {
    values[table.place({one.block, one.head})] = static_cast<float>(one.value);
  }

  ColourMap map(options.colormap.value_or(heatmap.colormap));
  const bool centred = heatmap.always_centred || map.diverges();
  ValueRange range = ValueRange::of({values.begin(), values.end()},
                                    options.percentile.value_or(heatmap.percentile),
                                    centred ? heatmap.neutral : std::nullopt);
  if (heatmap.is_never_negative && range.low < 0) {
    map = map.from(range.share(0));
    range.low = 0;
  }
  const HeadAxes axes = HeadAxes::of_squares(table, options.cell_size);
  Drawing cells = axes.blank();
  for (int64_t place = 0; place < table.size(); ++place) {
    cells.add(Cells{axes.cell(place), 1, 1, {colour_of(values[place], range, map)}});
  }

  const bool has_gaps = std::ranges::any_of(values, [](float value) { return std::isnan(value); });
  const FigureFrame figure_frame{options.title.value_or(heatmap.title), heatmap.remarks.caption,
                                 ColourBar{map, range, heatmap.quantity, has_gaps}};
  Body body = axes.label(std::move(cells), 1);
  if (inset) body.drawing.place(*inset, body.plot.x, body.drawing.height + 8);
  figure.pages = {std::make_shared<Drawing>(figure_frame.around(std::move(body)))};
  return figure;
}

/// The zone in small: once if it stands still, and otherwise at frames from the first to the last.
Drawing draw_zone_legend(const Zone& zone) {
  constexpr int64_t kMostFrames = 5;
  constexpr Colour kInside = {198, 47, 31};
  const TokenLayout& grid = zone.layout;
  using Frame = std::vector<std::optional<Colour>>;
  std::vector<Frame> frames(grid.frames, Frame(grid.frame_tokens(), kFaintInk));
  for (const int token : zone.tokens) {
    const int64_t place = token - grid.extra_before;
    frames[place / grid.frame_tokens()][place % grid.frame_tokens()] = kInside;
  }
  const bool moves = std::ranges::count(frames, frames.front()) < grid.frames;
  const int64_t shown = moves ? std::min(grid.frames, kMostFrames) : 1;

  const auto [rows, columns] =
      std::pair(static_cast<int>(grid.rows), static_cast<int>(grid.columns));
  const double size = std::max(1, std::min(72 / rows, 96 / columns));
  const Text title{0, kLabelSize / 2,
                   fmt::format("the zone: {} of {} tokens", zone.tokens.size(), grid.grid_tokens()),
                   kLabelSize};
  Drawing legend{text_width(title.text, title.size), kLabelSize, {title}};
  for (int64_t panel = 0; panel < shown; ++panel) {
    const int64_t frame = moves ? panel * (grid.frames - 1) / (shown - 1) : 0;
    const Rectangle area{0, 0, size * columns, size * rows};
    Drawing picture{area.width, area.height, {Cells{area, columns, rows, frames[frame]}}};
    if (moves) {
      picture.height += kLabelSize + 4;
      picture.add(Text{area.width / 2, picture.height - kLabelSize / 2,
                       fmt::format("frame {}", frame), kLabelSize, Align::kMiddle, kMutedInk});
    }
    const double stride = std::max(area.width, 52.0) + 6;
    legend.place(std::move(picture), static_cast<double>(panel) * stride, kLabelSize + 6);
  }
  return legend;
}

}  // namespace

Figure plot_metric(const Run& run, Metric metric, const Selection& selection,
                   const PlotOptions& options) {
  return plot_column(run, kMetrics.at(metric).name, selection, options);
}

Figure plot_column(const Run& run, std::string_view name, const Selection& selection,
                   const PlotOptions& options) {
  const MetricColumn metric = MetricColumn::find(run, name);
  HeadSet set(run, selection);
  set.require_metric(metric);
  set.narrow_to_steps_with(metric);
  Heatmap heatmap{metric.meaning(), metric.name(), set.remarks()};
  for (const Head& head : set.heads()) {
    heatmap.values.push_back({head.block, head.number, head.metric(metric)});
  }
  return draw_heatmap(heatmap, options);
}

Figure plot_comparison(const Comparison& comparison, const PlotOptions& options) {
  std::string quantity = "A − B";
  if (comparison.mode == "relative_pct") quantity += ", in % of the larger";
  if (comparison.mode == "zscore") quantity += ", in standard deviations";
  Heatmap heatmap{.title = fmt::format("{}: run A against run B", comparison.metric_name()),
                  .quantity = quantity,
                  .remarks = comparison.remarks,
                  .colormap = "diverging",
                  .percentile = 0.98,
                  .neutral = 0,
                  .always_centred = true};
  for (const Comparison::Row& row : comparison.rows) {
    heatmap.values.push_back({row.block, row.head, row.difference});
  }
  heatmap.remarks.caption +=
      fmt::format(". A spans {:.4g} to {:.4g}, and B {:.4g} to {:.4g}", comparison.a.min,
                  comparison.a.max, comparison.b.min, comparison.b.max);
  return draw_heatmap(heatmap, options);
}

Figure plot_zone(const ZoneRanking& ranking, const PlotOptions& options) {
  const Heatmap heatmap{.title = "Attention on the zone: " + ranking.mode,
                        .quantity = "ratio (1 = uniform)",
                        .remarks = ranking.remarks,
                        .values = ranking.ratios,
                        .neutral = 1,
                        .is_never_negative = true};
  return draw_heatmap(heatmap, options, draw_zone_legend(ranking.zone));
}

Figure plot_attribution(const AttributionResult& result, const PlotOptions& options) {
  const AttributionResult part = result.part({});
  Heatmap heatmap{.title = "What switching a head off would change",
                  .quantity = "estimated effect",
                  .remarks = part.remarks,
                  .colormap = part.is_signed ? "diverging" : "magma"};
  if (part.is_signed) heatmap.neutral = 0;
  for (const AttributionResult::Row& row : part.rows) {
    heatmap.values.push_back({row.block, row.head, row.effect.mean});
  }
  return draw_heatmap(heatmap, options);
}

Figure plot_sweep(const SweepResult& result, const PlotOptions& options) {
  std::map<BlockHead, double> scores;
  for (const BlockHead& head : result.candidates) {
    scores[head] = kNaN;
  }
  for (const SweepResult::Row& row : result.rows) {
    for (const BlockHead& head : row.heads) {
      scores[head] = std::fmax(scores[head], row.effect.mean);
    }
  }
  const bool has_groups = std::ranges::any_of(
      result.rows, [](const SweepResult::Row& row) { return row.heads.size() > 1; });
  Heatmap heatmap{.title = has_groups ? "What the edit changes, by each head's strongest group"
                                      : "What the edit changes",
                  .quantity = result.score == "own" ? "score" : result.score + " change",
                  .remarks = result.remarks,
                  .colormap = "magma"};
  for (const auto& [head, score] : scores) {
    heatmap.values.push_back({head.first, head.second, score});
  }
  return draw_heatmap(heatmap, options);
}

}  // namespace headscope
