#pragma once

#include "decoder/layer.h"

namespace headscope::decoding {

/// Projects each token, and spreads the result over a few tokens of a finer grid. With a stride in
/// time, the first frame of that grid is dropped.
class Upsample final : public Layer {
 public:
  /// `box` is what it must compute of the finer grid.
  Upsample(const Affine& weights, const Extents& stride, const Box& box);

  [[nodiscard]] static Extents finer_grid(const Extents& grid, const Extents& stride);
  [[nodiscard]] const Box& source() const { return source_; }

  void advance(Frames& arriving, Frames& finished, DecodeContext& decode_context) override;

 private:
  [[nodiscard]] int64_t finer_frame(int64_t frame, int64_t part) const;
  void spread(const Frames& coarse, const Box& batch, const Frames& fine,
              DecodeContext::Scratch scratch) const;

  const Affine& weights_;
  Extents stride_;
  Box box_;
  Box source_;
  int64_t parts_;
  std::vector<Linear> linears_;  ///< One for each of a token's parts.
};

}  // namespace headscope::decoding
