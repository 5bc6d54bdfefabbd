#include "decoder/upsample.h"

namespace headscope::decoding {
namespace {

Range coarser(const Range& range, int64_t stride, int64_t dropped = 0) {
  return {(range.begin + dropped) / stride, (range.end - 1 + dropped) / stride + 1};
}

}  // namespace

Upsample::Upsample(const Affine& weights, const Extents& stride, const Box& box)
    : weights_(weights),
      stride_(stride),
      box_(box),
      source_{coarser(box.frames, stride[0], stride[0] - 1), coarser(box.rows, stride[1]),
              coarser(box.columns, stride[2])},
      parts_(stride[0] * stride[1] * stride[2]) {}

Extents Upsample::finer_grid(const Extents& grid, const Extents& stride) {
  return {grid[0] * stride[0] - (stride[0] - 1), grid[1] * stride[1], grid[2] * stride[2]};
}

int64_t Upsample::finer_frame(int64_t frame, int64_t part) const {
  return frame * stride_[0] + part - (stride_[0] - 1);
}

void Upsample::advance(Frames& arriving, Frames& finished, DecodeContext& decode_context) {
  const int64_t width = weights_.outputs() / parts_;
  while (!arriving.empty()) {
    for (int64_t part = std::ssize(linears_); part < parts_; ++part) {
      linears_.emplace_back(weights_.some_outputs(part, width, parts_), decode_context);
      if (!decode_context.rehearses()) release_pages(weights_);
    }
    Frames coarse;
    const Box box = {move_frames(arriving, coarse, 2), source_.rows, source_.columns};
    Frames fine;
    const int64_t end = std::min(finer_frame(box.frames.end, 0), box_.frames.end);
    for (int64_t frame = std::max<int64_t>(finer_frame(box.frames.begin, 0), 0); frame < end;
         ++frame) {
      fine.push_back({frame, TokenGrid(box_, width, decode_context)});
    }
    const std::vector<Box> batches = cut_into_batches(box, decode_context.threads());
    const auto operations = 2.0 * weights_.inputs() * width * box_.frame_tokens() * fine.size();
    decode_context.run(std::ssize(batches),
                       2 * DecodeContext::Scratch::floats_for(kBatchTokens, weights_.inputs()),
                       operations, [&](int64_t index, DecodeContext::Scratch scratch) {
                         spread(coarse, batches[index], fine, scratch);
                       });
    move_frames(fine, finished, std::ssize(fine));
    if (end == box_.frames.end) linears_.clear();
  }
}

void Upsample::spread(const Frames& coarse, const Box& batch, const Frames& fine,
                      DecodeContext::Scratch scratch) const {
  const int64_t width = weights_.outputs() / parts_;
  const Rows x = scratch.rows(batch.tokens(), weights_.inputs());
  const Rows projected = scratch.rows(batch.tokens(), width);
  gather(coarse, &Frame::x, batch, x);
  for (int64_t part = 0; part < parts_; ++part) {
    const int64_t time_part = part / (stride_[1] * stride_[2]);
    if (finer_frame(batch.frames.end - 1, time_part) < 0) continue;
    linears_[part].apply(x, batch.tokens(), projected);
    batch.for_each_line([&](int64_t frame, int64_t row, int64_t place) {
      const int64_t number = finer_frame(frame, time_part);
      const int64_t finer_row = row * stride_[1] + part / stride_[2] % stride_[1];
      if (!box_.frames.contains(number) || !box_.rows.contains(finer_row)) return;
      const TokenGrid& grid = fine[number - fine.front().number].x;
      for (int64_t i = 0; i < batch.columns.size(); ++i) {
        const int64_t column = (batch.columns.begin + i) * stride_[2] + part % stride_[2];
        if (!box_.columns.contains(column)) continue;
        copy_tokens(projected.from(place + i), 1, width, grid.at(finer_row, column));
      }
    });
  }
}

}  // namespace headscope::decoding
