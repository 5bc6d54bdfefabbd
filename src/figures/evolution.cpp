#include "analysis/head_set.h"
#include "core/fail.h"
#include "core/numbers.h"
#include "figures/curves.h"
#include "store/arrays.h"

namespace headscope {
namespace {

constexpr int64_t kMaxCurves = 64;

Chart::Curve curve_of(const Head& head, Metric metric, const std::vector<int>& steps) {
  Chart::Curve curve{fmt::format("{}:{}", head.block, head.number), {}};
  for (const int step : steps) {
    Head at_step = head;
    std::erase_if(at_step.records, [&](const Record* record) { return record->site.step != step; });
    curve.values.push_back(at_step.metric(metric));
    curve.errors.push_back(at_step.metric(metric, arrays::kErrors));
  }
  return curve;
}

}  // namespace

Figure plot_evolution(const Run& run, Metric metric, const Selection& selection,
                      const PlotOptions& options) {
  if (selection.step) fail("an evolution runs over all steps; leave out step=");
  const HeadSet set(run, selection);
  set.require_metric(metric);
  if (set.size() > kMaxCurves) {
    fail("{} curves cannot be told apart; choose at most {} heads with targets=, blocks= or heads=",
         set.size(), kMaxCurves);
  }
  const MetricInfo& info = kMetrics.at(metric);
  Chart chart{"step", std::string(info.name), set.steps()};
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

  const std::string caption = fmt::format("{}. A curve for each block:head{}", remarks.caption,
                                          run.sample ? ", with bars of one standard error" : "");
  const Sheet sheet{options.title.value_or(std::string(info.meaning)), caption};
  figure.pages = {std::make_shared<Drawing>(draw_chart(chart, sheet, options))};
  return figure;
}

}  // namespace headscope
