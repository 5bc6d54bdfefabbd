#include "decoder/layer.h"

namespace headscope::decoding {
namespace {

/// The length that cuts a range into equal parts of at most `most`.
int64_t even_length(const Range& range, int64_t most) {
  return ceil_div(range.size(), ceil_div(range.size(), std::max<int64_t>(most, 1)));
}

}  // namespace

std::vector<Box> cut_into_batches(const Box& box, int threads) {
  constexpr int64_t kFewest = 24;
  const int64_t most = std::clamp(ceil_div(box.tokens(), threads), kFewest, kBatchTokens);
  const int64_t columns = even_length(box.columns, most);
  const int64_t rows = even_length(box.rows, most / columns);
  const int64_t frames = even_length(box.frames, most / box.frame_tokens());
  std::vector<Box> batches;
  for (const Range& some_frames : box.frames.cut(frames)) {
    for (const Range& some_rows : box.rows.cut(rows)) {
      for (const Range& some_columns : box.columns.cut(columns)) {
        batches.push_back({some_frames, some_rows, some_columns});
      }
    }
  }
  return batches;
}

Range move_frames(Frames& from, Frames& to, int64_t count) {
  Range moved = {from.front().number, from.front().number};
  for (; moved.size() < count && !from.empty(); ++moved.end) {
    to.push_back(std::move(from.front()));
    from.pop_front();
  }
  return moved;
}

}  // namespace headscope::decoding
