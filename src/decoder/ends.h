// The layers at the ends: the latent's way in, and the pixels' way into and out of a step.
#pragma once

#include "decoder/canvas.h"
#include "decoder/layer.h"

namespace headscope::decoding {

/// What a timestep adds to each diffusion block's table.
[[nodiscard]] std::vector<float> modulation_at(const Checkpoint& checkpoint, double time);

/// A layer with one product, which takes a frame at a time and changes its sheets.
class EndLayer : public Layer {
 public:
  EndLayer(const Checkpoint& checkpoint, const Canvas& canvas, const Box& box, int step = 0)
      : checkpoint_(checkpoint), canvas_(canvas), box_(box), step_(step) {}

  void advance(Frames& arriving, Frames& finished, Workshop& workshop) final;

 protected:
  [[nodiscard]] virtual const Affine& weights() const = 0;
  virtual void before(Frame& frame, Workshop& workshop) const = 0;
  virtual void read(const Frames& frames, const Box& batch, Rows inputs) const = 0;
  virtual void write(Rows outputs, const Box& batch, const Frames& frames) const;
  virtual void after(Frame& /*frame*/) const {}

  [[nodiscard]] bool is_last_step() const { return step_ + 1 == canvas_.steps(); }

  /// Whether the step's result is the new pixels, whatever the old ones were.
  [[nodiscard]] bool replaces_pixels() const {
    return checkpoint_.config.predicts_x0 && is_last_step();
  }

  const Checkpoint& checkpoint_;
  const Canvas& canvas_;
  Box box_;
  int step_;

 private:
  std::optional<Linear> linear_;
};

class LatentIn final : public EndLayer {
 public:
  using EndLayer::EndLayer;

 private:
  [[nodiscard]] const Affine& weights() const override { return checkpoint_.latent_in; }
  void before(Frame& frame, Workshop& workshop) const override;
  void read(const Frames& frames, const Box& batch, Rows inputs) const override;
};

/// At the first step, the frames that arrive are the context, and the pixels are noise.
class PixelsIn final : public EndLayer {
 public:
  using EndLayer::EndLayer;

 private:
  [[nodiscard]] const Affine& weights() const override { return checkpoint_.pixels_in; }
  void before(Frame& frame, Workshop& workshop) const override;
  void read(const Frames& frames, const Box& batch, Rows inputs) const override;
  void after(Frame& frame) const override;
};

class PixelsOut final : public EndLayer {
 public:
  using EndLayer::EndLayer;

 private:
  [[nodiscard]] const Affine& weights() const override { return checkpoint_.pixels_out; }
  void before(Frame& frame, Workshop& workshop) const override;
  void read(const Frames& frames, const Box& batch, Rows inputs) const override;
  void write(Rows outputs, const Box& batch, const Frames& frames) const override;
  void after(Frame& frame) const override;
};

}  // namespace headscope::decoding
