#include <set>

#include "analysis/head_set.h"
#include "analysis/metric_rows.h"
#include "analysis/ranking.h"
#include "core/convert.h"
#include "core/numbers.h"
#include "headscope/compare.h"
#include "headscope/roles.h"
#include "report/view.h"

namespace headscope::report {
namespace {

constexpr int kMeanStep = -1;

/// The rows of all steps, and of their mean.
std::vector<MetricRow> rows_of(const Run& run, const Selection& selection) {
  MetricsQuery query{.streams = *selection.stream,
                     .passes = *selection.pass,
                     .stage = selection.stage,
                     .evaluation = selection.evaluation};
  std::vector<MetricRow> rows = metric_rows(run, query);
  query.mean_steps = true;
  const std::vector<MetricRow> means = metric_rows(run, query);
  rows.insert(rows.end(), means.begin(), means.end());
  const auto sees_only_text = [&](const MetricRow& row) {
    return kind_of_block(run.block_lists, row.site.block) == BlockKind::kTextRefiner;
  };
  if (!std::ranges::all_of(rows, sees_only_text)) std::erase_if(rows, sees_only_text);
  return rows;
}

/// Lays rows out as [metric][step][cell], leaving out those that have no place.
Tensor spread(const std::vector<MetricRow>& rows, int64_t metrics, Field field,
              const std::vector<int>& steps, const HeadTable& table) {
  Tensor cells = Tensor::full({metrics, std::ssize(steps), table.size()}, kNaN);
  const std::span<float> values = cells.values<float>();
  for (const MetricRow& row : rows) {
    const std::optional<int64_t> step = index_of(steps, row.site.step);
    if (!step || !contains(table.blocks, row.site.block) || !contains(table.heads, row.head)) {
      continue;
    }
    const int64_t place = *step * table.size() + table.place({row.site.block, row.head});
    for (int64_t metric = 0; metric < metrics; ++metric) {
      values[metric * std::ssize(steps) * table.size() + place] = cell_of(row, metric, field);
    }
  }
  return cells;
}

bool has_values(const Tensor& cells) {
  return std::ranges::any_of(cells.values<const float>(),
                             [](float one) { return !std::isnan(one); });
}

/// Heads by their best place at either end of any of the rankings.
std::vector<BlockHead> find_leaders(const HeadTable& table, const std::vector<Tensor>& scores) {
  std::vector<HeadValue> heads;
  for (const int block : table.blocks) {
    for (const int head : table.heads) {
      heads.push_back({block, head, static_cast<double>(table.size())});
    }
  }
  for (const Tensor& score : scores) {
    const std::span<const float> values = score.values<const float>();
    std::vector<int> order = all_indices(table.size());
    std::erase_if(order, [&](int cell) { return std::isnan(values[cell]); });
    std::ranges::stable_sort(order, {}, [&](int cell) { return values[cell]; });
    if (order.empty() || values[order.front()] == values[order.back()]) continue;
    for (size_t i = 0; i < order.size(); ++i) {
      const auto from_an_end = static_cast<double>(std::min(i, order.size() - 1 - i));
      heads[order[i]].value = std::min(heads[order[i]].value, from_an_end);
    }
  }
  rank_heads(heads, [](const HeadValue& head) { return -head.value; });
  std::vector<BlockHead> leaders;
  for (const HeadValue& head : heads) {
    leaders.emplace_back(head.block, head.head);
  }
  return leaders;
}

/// The stage as far from the end, unless only another has the same grid.
int matching_stage(const Run& run, int stage, const Run& against) {
  const int last = static_cast<int>(against.stages.size()) - 1;
  const int from_end = std::max(0, last - (static_cast<int>(run.stages.size()) - 1 - stage));
  const auto has_grid = [&](int other) {
    return against.stages[other].video == run.stages[stage].video;
  };
  if (last < 0 || has_grid(from_end)) return from_end;
  for (int other = last; other >= 0; --other) {
    if (has_grid(other)) return other;
  }
  return from_end;
}

/// The other run's rows at the same place, and words on what they are.
std::vector<MetricRow> rows_against(const Run& run, const Run& against, View& view) {
  Selection theirs = view.selection;
  theirs.stage = matching_stage(run, *view.selection.stage, against);
  try {
    std::vector<MetricRow> rows = rows_of(against, theirs);
    const auto grid_of = [](const Run& one, int stage) { return one.stages.at(stage).video; };
    view.json["grids_differ"] =
        grid_of(run, *view.selection.stage) != grid_of(against, *theirs.stage);
    view.json["about_b"] = fmt::format("B has stage {}, steps {}", *theirs.stage,
                                       format_indices(HeadSet(against, theirs).steps()));
    return rows;
  } catch (const UsageError&) {
    view.json["about_b"] = "Run B lacks this stream or pass";
    return {};
  }
}

Tensor difference(const Tensor& a, const Tensor& b) {
  Tensor result(DType::kFloat32, a.shape());
  std::ranges::transform(a.values<const float>(), b.values<const float>(),
                         result.values<float>().begin(), std::minus());
  return result;
}

/// For each cell, the number of its role or -1, and how stable that is.
Json encode_roles(const Run& run, const View& view) {
  std::vector<int> cells(view.table.size(), -1);
  std::vector<double> stability(view.table.size());
  for (const Roles::Row& row : find_roles(run, {.window_queries = 0}, view.selection).rows) {
    if (!row.role) continue;
    const int64_t place = view.table.place({row.block, row.head});
    cells[place] = static_cast<int>(*row.role);
    stability[place] = std::round(100 * row.stability) / 100;
  }
  return {{"cells", cells}, {"stability", stability}};
}

/// Adds each metric and column that has values here, and returns the scores that rank the heads.
std::vector<Tensor> add_metrics(const Run& run, const Run* against,
                                const std::vector<MetricRow>& rows, const std::vector<int>& steps,
                                View& view) {
  const std::vector<MetricColumn> metrics = MetricColumn::all_of(run);
  const Tensor values = spread(rows, std::ssize(metrics), Field::kValue, steps, view.table);
  const Tensor errors =
      spread(rows, run.sample ? std::ssize(metrics) : 0, Field::kError, steps, view.table);
  std::vector<MetricColumn> theirs;
  std::vector<MetricRow> their_rows;
  if (against != nullptr) {
    theirs = MetricColumn::all_of(*against);
    their_rows = rows_against(run, *against, view);
  }
  const Tensor others = spread(their_rows, std::ssize(theirs), Field::kValue, steps, view.table);

  std::vector<Tensor> scores;
  for (int64_t i = 0; i < std::ssize(metrics); ++i) {
    if (!has_values(values[i])) continue;
    const MetricColumn& metric = metrics[i];
    Json entry = {
        {"name", metric.name()}, {"meaning", metric.meaning()}, {"values", encode(values[i])}};
    scores.push_back(values[i][0]);
    if (metric.has_errors(run)) entry["errors"] = encode(convert(errors[i], DType::kFloat16));
    if (const auto other = index_of(theirs, metric); other && has_values(others[*other])) {
      entry["against"] = encode(others[*other]);
      scores.push_back(difference(values[i][0], others[*other][0]));
    }
    view.json["metrics"].push_back(std::move(entry));
  }
  return scores;
}

View make_view(const Run& run, const Site& site, const Run* against, int step_stride) {
  const Selection selection{.stream = std::string(name_of(site.stream)),
                            .stage = site.stage,
                            .evaluation = site.evaluation,
                            .pass = std::string(name_of(site.pass))};
  const std::vector<MetricRow> rows = rows_of(run, selection);
  std::vector<BlockHead> pairs;
  std::map<int, double> sigma_of_step;
  for (const MetricRow& row : rows) {
    pairs.emplace_back(row.site.block, row.head);
    if (row.site.step != kMeanStep) sigma_of_step[row.site.step] = row.sigma;
  }
  std::vector<int> steps = {kMeanStep};
  std::vector<double> sigmas = {kNaN};
  int passed = 0;
  for (const auto& [step, sigma] : sigma_of_step) {
    if (passed++ % step_stride != 0) continue;
    steps.push_back(step);
    sigmas.push_back(sigma);
  }

  View view{selection, HeadTable(pairs), {}, {}};
  view.json = {{"stage", site.stage},
               {"expert", run.stages.at(site.stage).model},
               {"stream", *selection.stream},
               {"pass", *selection.pass},
               {"evaluation", site.evaluation},
               {"steps", steps},
               {"step_count", sigma_of_step.size()},
               {"sigmas", sigmas},
               {"blocks", view.table.blocks},
               {"heads", view.table.heads},
               {"metrics", Json::array()}};
  for (const int block : view.table.blocks) {
    if (run.block_lists.size() > 1) {
      view.json["block_names"].push_back(name_of_block(run.block_lists, block));
    }
  }
  const std::vector<Tensor> scores = add_metrics(run, against, rows, steps, view);
  // Roles are of the mean over steps.
  const auto has_grid = [](const MetricRow& row) {
    return row.site.step == kMeanStep && !std::isnan(row.values[kSpatial]);
  };
  const bool has_roles = is_self_attention(site.stream) && !has_audio_queries(site.stream) &&
                         std::ranges::any_of(rows, has_grid);
  if (has_roles) view.json["roles"] = encode_roles(run, view);
  if (const NanHeads found = HeadSet(run, selection).nan_heads(); !found.empty()) {
    view.json["nan"] = found.note();
  }
  view.leaders = find_leaders(view.table, scores);
  return view;
}

}  // namespace

std::vector<View> make_views(const Run& run, const ReportOptions& options, int step_stride) {
  const std::vector<Stream> streams = parse_streams(options.streams, run.streams());
  const std::vector<Pass> passes = parse_passes(options.passes);
  std::set<std::tuple<int, int, Pass, Stream>> order;
  for (const auto& [key, record] : run.records) {
    const Site& site = record.site;
    if (!contains(streams, site.stream) || !contains(passes, site.pass)) continue;
    if (options.stage.value_or(site.stage) != site.stage) continue;
    order.emplace(site.evaluation, -site.stage, site.pass, site.stream);
  }
  if (order.empty()) {
    fail("the run has no records of that stream, pass and stage; inspect lists them");
  }
  std::vector<View> views;
  for (const auto& [evaluation, negated_stage, pass, stream] : order) {
    const Site site{
        .stage = -negated_stage, .evaluation = evaluation, .pass = pass, .stream = stream};
    views.push_back(make_view(run, site, options.against, step_stride));
  }
  return views;
}

}  // namespace headscope::report
