#include "analysis/head_set.h"
#include "core/fail.h"
#include "core/numbers.h"
#include "figures/curves.h"

namespace headscope {
namespace {

constexpr int64_t kMaxCurves = 64;

Chart::Curve curve_of(const Head& head, const MetricColumn& metric, const std::vector<int>& steps) {
  Chart::Curve curve{fmt::format("{}:{}", head.block, head.number), {}};
  for (const int step : steps) {
    const Head at_step = head.at_step(step);
    curve.values.push_back(at_step.metric(metric));
    curve.errors.push_back(at_step.metric(metric, Field::kError));
  }
  return curve;
}

}  // namespace

Figure plot_evolution(const Run& run, Metric metric, const Selection& selection,
                      const PlotOptions& options) {
  return plot_column_evolution(run, kMetrics.at(metric).name, selection, options);
}

Figure plot_column_evolution(const Run& run, std::string_view name, const Selection& selection,
                             const PlotOptions& options) {
  const MetricColumn metric = MetricColumn::find(run, name);
  if (selection.step) fail("an evolution runs over all steps; leave out step=");
  HeadSet set(run, selection);
  set.require_metric(metric);
  set.narrow_to_steps_with(metric);
  if (set.size() > kMaxCurves) {
    fail("{} curves cannot be told apart; choose at most {} heads with targets=, blocks= or heads=",
         set.size(), kMaxCurves);
  }
  Chart chart{"step", metric.name(), set.steps()};
  const Remarks remarks = set.remarks(HeadSet::Steps::kApart);
  Figure figure{.values = Tensor(DType::kFloat32, {set.size(), std::ssize(chart.positions)}),
                .notes = remarks.notes};
  std::vector<std::string> lines;
  for (int64_t i = 0; i < set.size(); ++i) {
    const auto& curve =
        chart.curves.emplace_back(curve_of(set.heads()[i], metric, chart.positions));
    std::ranges::copy(curve.values, figure.values.values<float>({i}).begin());
    lines.push_back(fmt::format("{}: {:.4g} to {:.4g}; {}", curve.name, curve.values.front(),
                                curve.values.back(), Statistics::of(curve.values).describe()));
  }
  figure.summary = fmt::format("{}", fmt::join(lines, "\n"));

  const std::string caption =
      fmt::format("{}. A curve for each block:head{}", remarks.caption,
                  metric.has_errors(run) ? ", with bars of one standard error" : "");
  const FigureFrame figure_frame{options.title.value_or(metric.meaning()), caption};
  figure.pages = {std::make_shared<Drawing>(draw_chart(chart, figure_frame, options))};
  return figure;
}

}  // namespace headscope
