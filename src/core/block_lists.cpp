#include "headscope/block_lists.h"

#include <algorithm>

#include "core/fail.h"

namespace headscope {
namespace {

const BlockList* list_with(const BlockLists& lists, int block) {
  const auto holds_it = [&](const BlockList& list) { return list.contains(block); };
  const auto found = std::ranges::find_if(lists, holds_it);
  return found == lists.end() ? nullptr : &*found;
}

}  // namespace

std::string name_of_block(const BlockLists& lists, int block) {
  const BlockList* list = list_with(lists, block);
  return list == nullptr ? "" : fmt::format("{}.{}", list->path, block - list->first);
}

BlockKind kind_of_block(const BlockLists& lists, int block) {
  const BlockList* list = list_with(lists, block);
  return list == nullptr ? BlockKind::kMain : list->kind;
}

std::string describe_blocks(const BlockLists& lists, const std::vector<int>& blocks) {
  std::vector<std::string> parts;
  for (const BlockList& list : lists) {
    std::vector<int> own = blocks;
    std::erase_if(own, [&](int block) { return !list.contains(block); });
    if (own.empty() || (list.first == 0 && list.kind == BlockKind::kMain)) continue;
    const auto [first, last] = std::ranges::minmax(own);
    const auto span_from = [&, low = first, high = last](int start) {
      return low == high ? std::to_string(low - start)
                         : fmt::format("{}-{}", low - start, high - start);
    };
    parts.push_back(fmt::format("{} = {}.{}", span_from(0), list.path, span_from(list.first)));
  }
  return fmt::format("{}", fmt::join(parts, ", "));
}

}  // namespace headscope
