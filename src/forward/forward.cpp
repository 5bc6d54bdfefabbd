#include "headscope/forward.h"

#include "kernels/plan.h"

namespace headscope {

std::vector<int> CallShape::places_of(const std::vector<int>& numbers) const {
  std::vector<int> places;
  for (const int number : numbers) {
    if (number >= first_head && number < first_head + heads) places.push_back(number - first_head);
  }
  return places;
}

std::vector<int> CallShape::numbers_of(std::vector<int> places) const {
  for (int& place : places) {
    place += first_head;
  }
  return places;
}

CallShape shape_of(Stream stream, int block, std::span<const AttentionInput> slices) {
  const int64_t queries = count_queries(slices);
  const AttentionInput& first = slices.front();
  return {stream,       block,        first.batch(),     first.heads(),
          queries,      first.keys(), first.head_size(), first.value_size(),
          first.q.dtype};
}

}  // namespace headscope
