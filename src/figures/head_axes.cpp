#include "figures/head_axes.h"

#include <algorithm>
#include <cmath>

#include "core/fail.h"
#include "core/numbers.h"
#include "figures/font.h"

namespace headscope {

HeadTable::HeadTable(const std::vector<BlockHead>& pairs) {
  for (const auto& [block, head] : pairs) {
    blocks.push_back(block);
    heads.push_back(head);
  }
  sort_unique(blocks);
  sort_unique(heads);
  constexpr int64_t kMaxCells = 1'000'000;
  if (size() > kMaxCells) {
    fail("{} blocks by {} heads are too many to draw; choose fewer", blocks.size(), heads.size());
  }
}

int64_t HeadTable::place(const BlockHead& pair) const {
  const auto find = [](const std::vector<int>& numbers, int number) {
    return std::lower_bound(numbers.begin(), numbers.end(), number) - numbers.begin();
  };
  return find(blocks, pair.first) * std::ssize(heads) + find(heads, pair.second);
}

HeadAxes HeadAxes::of_squares(const HeadTable& table, std::optional<int> cell_size) {
  const auto fitting =
      static_cast<int>(std::min(768 / table.blocks.size(), 512 / table.heads.size()));
  const int size =
      checked_option("cell_size", cell_size.value_or(std::clamp(fitting, 4, 36)), 1, 512);
  return {table, size, size, 0, size < 24 ? 1 : 2};
}

Rectangle HeadAxes::cell(int64_t place) const {
  const auto start = [&](int64_t index, int size) {
    const int64_t groups_before = index / 8;
    return static_cast<double>(index * (size + padding) + groups_before * eighth_gap);
  };
  const int64_t rows = std::ssize(table.heads);
  return {start(place / rows, cell_width), start(place % rows, cell_height),
          static_cast<double>(cell_width), static_cast<double>(cell_height)};
}

Drawing HeadAxes::blank() const {
  const Rectangle last = cell(table.size() - 1);
  check_picture_size(last.x + last.width, last.y + last.height);
  return {last.x + last.width, last.y + last.height, {}};
}

Body HeadAxes::label(Drawing cells, double zoom) const {
  const double size = kLabelSize * zoom;
  const double title_size = kAxisTitleSize * zoom;
  const auto width_of = [&](int number) { return text_width(std::to_string(number), size); };
  const double left = std::round(title_size + width_of(table.heads.back()) + 14 * zoom);
  Body body{{}, {left, 0, cells.width, cells.height}};
  Drawing& drawing = body.drawing;
  drawing.place(std::move(cells), left, 0);

  const double bottom = body.plot.height;
  const int across = label_stride(cell_width + padding, width_of(table.blocks.back()) + 5 * zoom);
  for (int64_t i = 0; i < std::ssize(table.blocks); i += across) {
    const double x = left + cell(i * std::ssize(table.heads)).x + cell_width / 2.0;
    drawing.fill({std::floor(x), bottom + 1, 1, 3 * zoom}, kMutedInk);
    drawing.add(Text{x, bottom + 12 * zoom, std::to_string(table.blocks[i]), size, Align::kMiddle});
  }
  const int down = label_stride(cell_height + padding, 1.3 * size);
  for (int64_t i = 0; i < std::ssize(table.heads); i += down) {
    const double y = cell(i).y + cell_height / 2.0;
    drawing.fill({left - 1 - 3 * zoom, std::floor(y), 3 * zoom, 1}, kMutedInk);
    drawing.add(Text{left - 7 * zoom, y, std::to_string(table.heads[i]), size, Align::kEnd});
  }
  drawing.add(
      Text{left + body.plot.width / 2, bottom + 30 * zoom, "block", title_size, Align::kMiddle});
  drawing.add(Text{title_size / 2, bottom / 2, "head", title_size, Align::kMiddle, kInk, true});
  drawing.height = bottom + 36 * zoom;
  return body;
}

}  // namespace headscope
