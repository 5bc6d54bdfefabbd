#pragma once

#include "decoder/layer.h"

namespace headscope::decoding {

/// A transformer block. An arriving frame gets its keys and values, which are kept while it is in
/// view. Once a frame's whole window is there, the rest of the block runs on it, a tile at a time.
class Block final : public Layer {
 public:
  /// `box` is what it must compute. `modulation` is the timestep's, in the diffusion stage.
  Block(const BlockWeights& weights, const neighborhood::Window& window, const Box& box,
        std::span<const float> modulation);
  ~Block() override;

  void advance(Frames& arriving, Frames& finished, DecodeContext& decode_context) override;

 private:
  struct Packed;

  void take_in(const Range& frames, DecodeContext& decode_context);
  void project_keys(const Box& batch, DecodeContext::Scratch scratch) const;
  void finish(const Range& frames, DecodeContext& decode_context);
  void finish_tile(const Box& tile, DecodeContext::Scratch scratch) const;
  void attend(const Box& tile, Rows heads, DecodeContext::Scratch scratch) const;
  void forget_before(int64_t frame);

  const BlockWeights& weights_;
  neighborhood::Window window_;
  Box box_;
  Box seen_;
  int64_t width_;
  int64_t head_size_;
  neighborhood::Planes planes_;
  std::span<const float> modulation_;
  std::unique_ptr<Packed> packed_;

  Frames waiting_;
  int64_t next_to_finish_ = 0;
  int64_t first_in_view_ = 0;
  std::deque<Buffer> in_view_;  ///< The planes of a frame's keys, and then of its values.
  std::vector<Buffer> spare_;
};

}  // namespace headscope::decoding
