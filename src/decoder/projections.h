// The layers at the ends: the latent's way in, and the pixels' way into and out of a step.
#pragma once

#include "decoder/layer.h"
#include "decoder/padded_latent.h"

namespace headscope::decoding {

/// What a timestep adds to each diffusion block's table.
[[nodiscard]] std::vector<float> modulation_at(const Checkpoint& checkpoint, double time);

/// A layer with one product, which takes a frame at a time and changes its grids.
class Projection : public Layer {
 public:
  Projection(const Checkpoint& checkpoint, const PaddedLatent& padded, const Box& box, int step = 0)
      : checkpoint_(checkpoint), video_(padded), box_(box), step_(step) {}

  void advance(Frames& arriving, Frames& finished, DecodeContext& decode_context) final;

 protected:
  [[nodiscard]] virtual const Affine& weights() const = 0;
  virtual void before(Frame& frame, DecodeContext& decode_context) const = 0;
  virtual void read(const Frames& frames, const Box& batch, Rows inputs) const = 0;
  virtual void write(Rows outputs, const Box& batch, const Frames& frames) const;
  virtual void after(Frame& /*frame*/) const {}

  [[nodiscard]] bool is_last_step() const { return step_ + 1 == video_.steps(); }

  /// Whether the step's result is the new pixels, whatever the old ones were.
  [[nodiscard]] bool replaces_pixels() const {
    return checkpoint_.config.predicts_x0 && is_last_step();
  }

  const Checkpoint& checkpoint_;
  const PaddedLatent& video_;
  Box box_;
  int step_;

 private:
  std::optional<Linear> linear_;
};

class LatentIn final : public Projection {
 public:
  using Projection::Projection;

 private:
  [[nodiscard]] const Affine& weights() const override { return checkpoint_.latent_in; }
  void before(Frame& frame, DecodeContext& decode_context) const override;
  void read(const Frames& frames, const Box& batch, Rows inputs) const override;
};

/// At the first step, the frames that arrive are the context, and the pixels are noise.
class PixelsIn final : public Projection {
 public:
  using Projection::Projection;

 private:
  [[nodiscard]] const Affine& weights() const override { return checkpoint_.pixels_in; }
  void before(Frame& frame, DecodeContext& decode_context) const override;
  void read(const Frames& frames, const Box& batch, Rows inputs) const override;
  void after(Frame& frame) const override;
};

class PixelsOut final : public Projection {
 public:
  using Projection::Projection;

 private:
  [[nodiscard]] const Affine& weights() const override { return checkpoint_.pixels_out; }
  void before(Frame& frame, DecodeContext& decode_context) const override;
  void read(const Frames& frames, const Box& batch, Rows inputs) const override;
  void write(Rows outputs, const Box& batch, const Frames& frames) const override;
  void after(Frame& frame) const override;
};

}  // namespace headscope::decoding
