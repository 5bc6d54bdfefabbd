// Finds the keys that a mask leaves to a panel of queries, so that the others need not be computed.
//
// No score is larger than the length of the longest query times that of the longest key. A key
// whose bias is far enough below that bound gets no weight whatever its score, and is *dead*. Dead
// keys are trimmed from both ends of each chunk, a register tile at a time. If the mask adds 0 to
// all that remain, the kernel does not read it at all.
#include "kernels/cpu/live_keys.h"

#include <algorithm>

#include "core/numbers.h"

namespace headscope::cpu {

void BiasBounds::clear() {
  std::fill(highest_.begin(), highest_.end(), -kInfinity);
  std::fill(lowest_.begin(), lowest_.end(), kInfinity);
}

void BiasBounds::add(std::span<const float> row, float row_max) {
  for (size_t key = 0; key < row.size(); ++key) {
    const float bias = (row[key] - row_max) * kLog2E;
    highest_[key] = std::max(highest_[key], bias);
    lowest_[key] = std::min(lowest_[key], bias);
  }
}

LiveKeys live_keys_of(int64_t chunk, std::span<const float> highest, std::span<const float> lowest,
                      float score_bound, int64_t tile_rows) {
  const float negligible = negligible_bias(score_bound);
  const int64_t first = chunk * kChunkKeys;
  const int64_t limit = std::min<int64_t>(first + kChunkKeys, std::ssize(highest));
  const auto is_dead = [&](int64_t tile) {
    int live = 0;  // Counted, not searched for, so that the loop is vectorised.
    for (int64_t key = tile; key < std::min(tile + tile_rows, limit); ++key) {
      live += highest[key] < negligible ? 0 : 1;
    }
    return live == 0;
  };
  int64_t begin = first;
  int64_t end = round_up(limit, tile_rows);
  while (begin < end && is_dead(begin)) {
    begin += tile_rows;
  }
  if (begin == end) return {first, first, false};
  while (is_dead(end - tile_rows)) {
    end -= tile_rows;
  }
  end = std::min(end, limit);
  const auto is_zero = [](float bias) { return bias == 0; };
  return {begin, end, !std::all_of(lowest.begin() + begin, lowest.begin() + end, is_zero)};
}

}  // namespace headscope::cpu
