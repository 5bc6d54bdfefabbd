#include "headscope/context_window.h"

#include <algorithm>
#include <array>

#include "core/fail.h"
#include "headscope/selectors.h"

namespace headscope {
namespace {

constexpr std::array<std::string_view, 3> kAxisNames = {"frames", "rows", "columns"};
constexpr std::array kSizes = {&TokenLayout::frames, &TokenLayout::rows, &TokenLayout::columns};
constexpr std::array kCoordinates = {&GridPosition::frame, &GridPosition::row,
                                     &GridPosition::column};

}  // namespace

void ContextWindow::validate() const {
  if (axis < 0 || axis >= std::ssize(kAxisNames) || indices.empty()) {
    fail("a context window needs an axis from 0 to 2, and at least one index");
  }
  validate_indices(indices, length, "window index");
  validate_indices(appended_indices, appended_length, "appended frame");
}

TokenLayout ContextWindow::clip_grid(const TokenLayout& own) const {
  if (own.*kSizes.at(axis) != std::ssize(indices)) {
    fail("a context window of {} {} does not fit the grid {}", indices.size(), kAxisNames.at(axis),
         own.describe());
  }
  TokenLayout clip = own.grid();
  clip.*kSizes.at(axis) = length;
  clip.validate();
  return clip;
}

GridPosition ContextWindow::in_clip(GridPosition own) const {
  int64_t& coordinate = own.*kCoordinates.at(axis);
  coordinate = indices.at(coordinate);
  return own;
}

std::vector<int> ContextWindow::own_tokens(const TokenLayout& own,
                                           const std::vector<int>& tokens) const {
  const TokenLayout clip = clip_grid(own);
  std::vector<int> found;
  for (int token = 0; token < own.tokens(); ++token) {
    const std::optional<GridPosition> position = own.position_of(token);
    if (position && std::ranges::binary_search(tokens, clip.token_at(in_clip(*position)))) {
      found.push_back(token);
    }
  }
  return found;
}

std::string ContextWindow::describe() const {
  return fmt::format("{} {}", kAxisNames.at(axis), format_indices(indices));
}

}  // namespace headscope
