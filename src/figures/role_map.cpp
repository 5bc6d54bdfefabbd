// Each head in the colour of its role.
#include "figures/role_map.h"

#include "core/numbers.h"
#include "figures/font.h"
#include "figures/head_axes.h"

namespace headscope {
namespace {

void draw_unsteady_mark(Drawing& drawing, const Rectangle& cell) {
  const double size = std::max(2.0, cell.height / 4);
  drawing.add(Line{{{cell.x + cell.width / 2, cell.y + cell.height / 2}}, kInk, size});
}

Drawing draw_role_legend() {
  constexpr double kSwatch = 14;
  constexpr double kLine = 20;
  const std::string unsteady = "not at every step";
  Drawing legend{kLine + text_width(unsteady, kLabelSize), 0, {}};
  for (size_t role = 0; role < kRoleNames.size(); ++role) {
    legend.fill({0, legend.height, kSwatch, kSwatch}, kRoleColours.at(role));
    legend.add(
        Text{kLine, legend.height + kSwatch / 2, std::string(kRoleNames.at(role)), kLabelSize});
    legend.height += kLine;
  }
  draw_unsteady_mark(legend, {0, legend.height, kSwatch, kSwatch});
  legend.add(Text{kLine, legend.height + kSwatch / 2, unsteady, kLabelSize});
  legend.height += kLine;
  return legend;
}

}  // namespace

Figure plot_roles(const Roles& roles, const PlotOptions& options) {
  std::vector<BlockHead> pairs;
  for (const Roles::Row& row : roles.rows) {
    pairs.emplace_back(row.block, row.head);
  }
  const HeadTable table(pairs);
  const HeadAxes axes = HeadAxes::of_squares(table, options.cell_size);
  Figure figure{.values = Tensor::full({std::ssize(table.blocks), std::ssize(table.heads)}, kNaN),
                .summary = roles.counts(),
                .notes = roles.remarks.notes};
  Drawing cells = axes.blank();
  for (int64_t place = 0; place < table.size(); ++place) {
    cells.add(Cells{axes.cell(place), 1, 1, {std::nullopt}});
  }
  for (const Roles::Row& row : roles.rows) {
    if (!row.role) continue;
    const int64_t place = table.place({row.block, row.head});
    const auto role = static_cast<size_t>(*row.role);
    figure.values.values<float>()[place] = static_cast<float>(role);
    std::get<Cells>(cells.marks[place]).colours = {kRoleColours.at(role)};
    if (row.stability < 1) draw_unsteady_mark(cells, axes.cell(place));
  }
  Body body = axes.label(std::move(cells), 1);
  body.drawing.place(draw_role_legend(), body.drawing.width + kFigureMargin, body.plot.y);
  const FigureFrame figure_frame{options.title.value_or("Roles: " + roles.counts()),
                                 roles.remarks.caption};
  figure.pages = {std::make_shared<Drawing>(figure_frame.around(std::move(body)))};
  return figure;
}

}  // namespace headscope
