#include "headscope/compare.h"

#include <map>
#include <random>

#include "analysis/head_set.h"
#include "analysis/ranking.h"
#include "core/choice.h"
#include "core/not_captured.h"
#include "core/numbers.h"

namespace headscope {
namespace {

/// Does `work`, and names the run in the error that it may throw.
template <typename Work>
auto in_run(std::string_view name, Work work) {
  try {
    return work();
  } catch (const NotCaptured& error) {
    fail<NotCaptured>("run {}: {}", name, error.what());
  } catch (const UsageError& error) {
    fail("run {}: {}", name, error.what());
  }
}

/// A built-in metric, or a column that both runs have.
MetricColumn find_in_both(const Run& a, const Run& b, std::string_view name) {
  if (a.columns() == b.columns()) return MetricColumn::find(a, name);
  const MetricColumn found = in_run("A", [&] { return MetricColumn::find(a, name); });
  if (in_run("B", [&] { return MetricColumn::find(b, found.name()); }) == found) return found;
  fail("run B spells the column '{}' differently", excerpt(found.name()));
}

/// The heads that two runs share.
class Alignment {
 public:
  Alignment(const Run& a, const Run& b, const Selection& selection,
            const std::vector<MetricColumn>& metrics)
      : a_(select(a, "A", selection, b.streams(), metrics)),
        b_(select(b, "B", like(a_, selection), {}, metrics)) {
    std::map<BlockHead, const Head*> others;
    for (const Head& head : b_.heads()) {
      others[{head.block, head.number}] = &head;
    }
    for (const Head& head : a_.heads()) {
      const auto other = others.find({head.block, head.number});
      if (other != others.end()) pairs_.emplace_back(&head, other->second);
    }
    if (pairs_.empty()) {
      fail<NotCaptured>(
          "the runs share no head: A has {}, and B has {} (capture's blocks= and heads= choose)",
          describe_heads(a_), describe_heads(b_));
    }
    shared_ = std::ssize(pairs_);
    leave_out_nan(a_, "A");
    leave_out_nan(b_, "B");
  }

  /// In the order of blocks and heads, with no difference yet.
  [[nodiscard]] std::vector<Comparison::Row> rows(const MetricColumn& metric) const {
    std::vector<Comparison::Row> rows;
    for (const auto& [a, b] : pairs_) {
      rows.push_back({a->block, a->number, a->metric(metric), b->metric(metric)});
    }
    const auto is_missing = [](const Comparison::Row& row) { return std::isnan(row.a - row.b); };
    if (std::all_of(rows.begin(), rows.end(), is_missing)) fail_without_metric(metric);
    return rows;
  }

  [[nodiscard]] Remarks remarks(const std::vector<MetricColumn>& metrics) const {
    const Remarks a = a_.remarks();
    const Remarks b = b_.remarks();
    Remarks both{a.caption == b.caption ? a.caption : "A: " + a.caption + "; B: " + b.caption,
                 {},
                 a.block_lists,
                 a.stream};
    for (const auto& [name, notes] : {std::pair("A", a.notes), std::pair("B", b.notes)}) {
      for (const std::string& note : notes) {
        both.notes.push_back(fmt::format("run {}: {}", name, note));
      }
    }
    if (shared_ < std::max(a_.size(), b_.size())) {
      both.notes.push_back(fmt::format("comparing the {} heads that the runs share; A has {}, B {}",
                                       shared_, a_.size(), b_.size()));
    }
    if (a_.steps() != b_.steps()) {
      both.notes.push_back(fmt::format("A is averaged over steps {} and B over steps {}",
                                       format_indices(a_.steps()), format_indices(b_.steps())));
    }
    note_grids(metrics, both.notes);
    return both;
  }

 private:
  static HeadSet select(const Run& run, std::string_view name, const Selection& selection,
                        const std::vector<Stream>& preferred,
                        const std::vector<MetricColumn>& metrics) {
    return in_run(name, [&] {
      HeadSet set(run, selection, preferred);
      for (const MetricColumn& metric : metrics) {
        set.narrow_to_steps_with(metric);
      }
      return set;
    });
  }

  void leave_out_nan(const HeadSet& set, std::string_view name) {
    const NanHeads found = set.nan_heads();
    std::erase_if(pairs_, [&](const auto& pair) {
      return found.contains(pair.first->block, pair.first->number);
    });
    if (!pairs_.empty()) return;
    fail("no head is left to compare, since in run {} {}; choose another step", name,
         found.describe());
  }

  /// B must not fall back on another stream or pass than A did.
  static Selection like(const HeadSet& a, Selection selection) {
    if (!selection.stream) selection.stream = name_of(a.site().stream);
    selection.pass = name_of(a.site().pass);
    return selection;
  }

  static std::string describe_heads(const HeadSet& set) {
    std::vector<int> blocks;
    std::vector<int> numbers;
    for (const Head& head : set.heads()) {
      blocks.push_back(head.block);
      numbers.push_back(head.number);
    }
    return format_indices(blocks) + ":" + format_indices(numbers);
  }

  void note_grids(const std::vector<MetricColumn>& metrics, std::vector<std::string>& notes) const {
    const auto grid_of = [](const HeadSet& set) {
      const std::optional<TokenLayout>& grid =
          set.run().layouts_of(*set.heads().back().records.back()).video;
      return grid ? grid->describe() : "none";
    };
    const auto is_normalised = [](const MetricColumn& one) {
      return one.built_in() && one.name().ends_with("_norm");
    };
    if (grid_of(a_) == grid_of(b_) || std::all_of(metrics.begin(), metrics.end(), is_normalised)) {
      return;
    }
    notes.push_back(fmt::format(
        "the grids differ ({} and {}); the _norm metrics, such as entropy_norm, allow for that",
        grid_of(a_), grid_of(b_)));
  }

  HeadSet a_;
  HeadSet b_;
  std::vector<std::pair<const Head*, const Head*>> pairs_;
  int64_t shared_ = 0;  ///< With those that are NaN.
};

Comparison measure(const Alignment& alignment, const MetricColumn& metric,
                   const std::string& mode) {
  Comparison result{.metric = metric.built_in().value_or(kEntropy),
                    .mode = mode,
                    .rows = alignment.rows(metric),
                    .column = metric.built_in() ? "" : metric.name()};
  std::vector<double> a;
  std::vector<double> b;
  for (const Comparison::Row& row : result.rows) {
    a.push_back(row.a);
    b.push_back(row.b);
  }
  result.a = Statistics::of(a);
  result.b = Statistics::of(b);
  a.insert(a.end(), b.begin(), b.end());
  const double deviation = Statistics::of(a).std;

  for (Comparison::Row& row : result.rows) {
    double unit = 1;
    if (mode == "relative_pct") unit = std::max(std::abs(row.a), std::abs(row.b)) / 100;
    if (mode == "zscore") unit = deviation;
    row.difference = row.a == row.b ? 0 : (row.a - row.b) / unit;
  }
  return result;
}

std::vector<MetricColumn> parse_metrics(const Run& a, const Run& b, std::string_view text) {
  std::vector<MetricColumn> metrics;
  for (const std::string_view name : split(text, ",;\r\n")) {
    const MetricColumn metric = find_in_both(a, b, name);
    if (!contains(metrics, metric)) metrics.push_back(metric);
  }
  if (metrics.empty()) fail("metrics= is empty; name some, such as temporal,entropy");
  return metrics;
}

std::vector<Candidates::Row> score_heads(const Alignment& alignment,
                                         const std::vector<MetricColumn>& metrics) {
  std::vector<Candidates::Row> rows;
  for (const MetricColumn& metric : metrics) {
    const Comparison part = measure(alignment, metric, "zscore");
    rows.resize(part.rows.size());
    for (size_t i = 0; i < rows.size(); ++i) {
      rows[i].block = part.rows[i].block;
      rows[i].head = part.rows[i].head;
      rows[i].zscores.push_back(part.rows[i].difference);
      rows[i].score += std::abs(part.rows[i].difference) / static_cast<double>(metrics.size());
    }
  }
  return rows;
}

/// Moves a random choice to the front. std::shuffle would differ between standard libraries.
void draw(std::vector<Candidates::Row>& rows, size_t count, uint64_t seed) {
  std::mt19937_64 random(seed);
  for (size_t i = 0; i < count; ++i) {
    std::swap(rows[i], rows[i + random() % (rows.size() - i)]);
  }
}

}  // namespace

Statistics Statistics::of(const std::vector<double>& values) {
  std::vector<double> known = values;
  std::erase_if(known, [](double value) { return std::isnan(value); });
  if (known.empty()) return {kNaN, kNaN, kNaN, kNaN};
  const auto count = static_cast<double>(known.size());
  const double mean = std::accumulate(known.begin(), known.end(), 0.0) / count;
  double squares = 0;
  for (const double value : known) {
    squares += (value - mean) * (value - mean);
  }
  const auto [min, max] = std::minmax_element(known.begin(), known.end());
  return {*min, *max, mean, std::sqrt(squares / count)};
}

std::string Statistics::describe() const {
  return fmt::format("min {:.4g}, max {:.4g}, mean {:.4g}, std {:.4g}", min, max, mean, std);
}

Table Comparison::table(std::optional<int> top) const {
  const Table table = {
      {"block", "head", "a", "b", "difference"},
      top_count(top, std::ssize(rows)),
      [rows = rows](int64_t index) -> std::vector<Cell> {
        const Row& row = rows.at(index);
        return {int64_t{row.block}, int64_t{row.head}, row.a, row.b, row.difference};
      }};
  return with_block_names(table, remarks.block_lists);
}

std::string Comparison::metric_name() const {
  return column.empty() ? std::string(kMetrics.at(metric).name) : column;
}

Comparison compare(const Run& a, const Run& b, Metric metric, std::string_view mode,
                   const Selection& selection) {
  return compare_column(a, b, kMetrics.at(metric).name, mode, selection);
}

Comparison compare_column(const Run& a, const Run& b, std::string_view name, std::string_view mode,
                          const Selection& selection) {
  const MetricColumn metric = find_in_both(a, b, name);
  const std::string chosen = parse_choice("mode", mode, {"absolute", "relative_pct", "zscore"});
  const Alignment alignment(a, b, selection, {metric});
  Comparison result = measure(alignment, metric, chosen);
  rank_heads(result.rows, [](const Comparison::Row& row) { return std::abs(row.difference); });
  result.remarks = alignment.remarks({metric});
  return result;
}

Table Candidates::table(std::string_view group) const {
  const std::string chosen = parse_choice("group", group, {"candidates", "controls", "both"});
  std::vector<std::string> columns = {"block", "head", "group", "score"};
  for (const std::string& name : names) {
    columns.push_back(name == "group" || name == "score" ? name + ", z-score" : name);
  }
  for (const Metric metric : names.empty() ? metrics : std::vector<Metric>()) {
    columns.emplace_back(kMetrics.at(metric).name);
  }
  std::vector<std::vector<Cell>> cells;
  const auto append = [&](const std::vector<Row>& rows, const std::string& name) {
    for (const Row& row : rows) {
      cells.push_back({int64_t{row.block}, int64_t{row.head}, name, row.score});
      cells.back().insert(cells.back().end(), row.zscores.begin(), row.zscores.end());
    }
  };
  if (chosen != "controls") append(candidates, "candidate");
  if (chosen != "candidates") append(controls, "control");
  return with_block_names(Table::of(columns, cells), remarks.block_lists);
}

Candidates candidates(const Run& a, const Run& b, const CandidateOptions& options,
                      const Selection& selection) {
  const bool random =
      parse_choice("control_mode", options.control_mode, {"lowest_score", "random"}) == "random";
  if (options.controls < 0) fail("controls={} is negative; give 0 for none", options.controls);
  const std::vector<MetricColumn> metrics = parse_metrics(a, b, options.metrics);
  const Alignment alignment(a, b, selection, metrics);
  Candidates result{.remarks = alignment.remarks(metrics)};
  for (const MetricColumn& metric : metrics) {
    result.names.push_back(metric.name());
    if (const std::optional<Metric>& built_in = metric.built_in())
      result.metrics.push_back(*built_in);
  }

  std::vector<Candidates::Row> rows = score_heads(alignment, metrics);
  const auto is_unscored = [](const Candidates::Row& row) { return std::isnan(row.score); };
  if (const size_t dropped = std::erase_if(rows, is_unscored)) {
    result.remarks.notes.push_back(fmt::format("{} heads lack a value and are left out", dropped));
  }
  rank_heads(rows, [](const Candidates::Row& row) { return row.score; });
  const auto rest = rows.begin() + top_count(options.top, std::ssize(rows));
  result.candidates.assign(rows.begin(), rest);
  result.controls.assign(rest, rows.end());

  const auto lowest_first = [](const Candidates::Row& row) { return -row.score; };
  const size_t count = std::min<size_t>(options.controls, result.controls.size());
  rank_heads(result.controls, lowest_first);
  if (random) draw(result.controls, count, options.seed);
  result.controls.resize(count);
  rank_heads(result.controls, lowest_first);
  if (std::ssize(result.controls) < options.controls) {
    result.remarks.notes.push_back(fmt::format(
        "only {} heads are left for the {} controls; lower top=", count, options.controls));
  }
  return result;
}

}  // namespace headscope
