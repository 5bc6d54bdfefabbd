#include "headscope/steer_plan.h"

#include <algorithm>
#include <set>

#include "core/numbers.h"

namespace headscope {
namespace {

/// Whether its heads' output no longer depends on their plain attention.
bool replaces_output(const Action& action) {
  if (action.gate || action.live_factors || action.compared_q) return false;
  if (action.kind == ActionKind::kScaleQueries) return false;
  if (action.kind == ActionKind::kPatch && !action.output) return false;
  return action.amount == (action.kind == ActionKind::kScaleOutput ? 0 : 1);
}

RowWork work_of_row(const SteerPlan& plan, int64_t row, int heads) {
  RowWork work{.first_row = row, .dense = all_indices(heads)};
  for (const Action& action : plan.actions) {
    if (action.row != row || !replaces_output(action)) continue;
    std::erase_if(work.dense, [&](int head) { return contains(action.heads, head); });
  }
  std::vector<int> undecided = work.dense;
  for (size_t left = plan.sparse.size(); left > 0; --left) {
    if (plan.sparse[left - 1].first != row) continue;
    SparseHeads own = plan.sparse[left - 1].second;
    const auto is_own = [&](int head) { return contains(own.heads, head); };
    std::erase_if(own.heads, [&](int head) { return !contains(undecided, head); });
    std::erase_if(undecided, is_own);
    if (own.heads.empty() || own.options.budget == 0) continue;
    std::erase_if(work.dense, is_own);
    work.sparse.push_back(std::move(own));
  }
  return work;
}

}  // namespace

bool Action::is_soft() const {
  const auto is_between = [](float weight) { return weight > 0 && weight < 1; };
  return gate && std::ranges::any_of(gate->values<const float>(), is_between);
}

void SteerPlan::append(const SteerPlan& other) {
  routes.insert(routes.end(), other.routes.begin(), other.routes.end());
  actions.insert(actions.end(), other.actions.begin(), other.actions.end());
  sparse.insert(sparse.end(), other.sparse.begin(), other.sparse.end());
  sort();
}

void SteerPlan::sort() {
  std::ranges::stable_sort(actions, {}, [](const Action& action) {
    const bool is_patch = action.kind == ActionKind::kPatch;
    return std::pair(is_patch ? ActionKind::kSkip : action.kind, is_patch);
  });
}

bool SteerPlan::skips_attention(int64_t batch, int heads) const {
  std::set<std::pair<int64_t, int>> replaced;
  for (const Action& action : actions) {
    if (!action.removes_attention()) continue;
    for (const int head : action.heads) {
      replaced.emplace(action.row, head);
    }
  }
  return std::ssize(replaced) == batch * heads;
}

std::vector<RowWork> SteerPlan::work(int64_t batch, int heads) const {
  std::vector<RowWork> parts;
  for (int64_t row = 0; row < batch; ++row) {
    RowWork own = work_of_row(*this, row, heads);
    if (!parts.empty() && parts.back().dense == own.dense && parts.back().sparse == own.sparse) {
      ++parts.back().rows;
    } else {
      parts.push_back(std::move(own));
    }
  }
  return parts;
}

}  // namespace headscope
