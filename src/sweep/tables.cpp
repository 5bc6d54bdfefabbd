#include "core/numbers.h"
#include "headscope/sweep.h"
#include "sweep/groups.h"

namespace headscope {

Table SweepResult::table() const {
  const bool are_single =
      std::ranges::all_of(rows, [](const Row& row) { return row.heads.size() == 1; });
  std::vector<std::string> others;
  for (const char* name : {"overall", "motion", "inside", "outside"}) {
    if (name != score && !rows.empty() && rows.front().means.contains(name)) {
      others.emplace_back(name);
    }
  }
  std::vector<std::string> columns = {"heads"};
  if (are_single) columns = {"block", "head"};
  columns.insert(columns.end(), {"score", "spread", "control", "control_spread", "ratio"});
  columns.insert(columns.end(), others.begin(), others.end());
  if (agreement) columns.emplace_back("estimate");
  columns.emplace_back("controls");

  std::vector<std::vector<Cell>> cells;
  for (const Row& row : rows) {
    std::vector<Cell> line = {sweeping::name_of_group(row.heads)};
    if (are_single) line = {int64_t{row.heads[0].first}, int64_t{row.heads[0].second}};
    const double ratio = row.control.mean == 0 ? kNaN : row.effect.mean / row.control.mean;
    line.insert(line.end(),
                {row.effect.mean, row.effect.spread, row.control.mean, row.control.spread, ratio});
    for (const std::string& name : others) {
      line.emplace_back(row.means.contains(name) ? row.means.at(name) : kNaN);
    }
    if (agreement) line.emplace_back(row.estimate.value_or(kNaN));
    line.emplace_back(sweeping::name_of_group(sweeping::joined(row.controls)));
    cells.push_back(std::move(line));
  }
  return with_block_names(Table::of(columns, cells), remarks.block_lists);
}

Table SweepResult::block_table() const {
  std::vector<std::vector<Cell>> cells;
  for (const Row& row : blocks) {
    cells.push_back({sweeping::name_of_group(row.heads), row.effect.mean, row.effect.spread});
  }
  return Table::of({"heads", "score", "spread"}, cells);
}

}  // namespace headscope
