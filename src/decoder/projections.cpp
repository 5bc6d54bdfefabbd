#include "decoder/projections.h"

#include <cmath>

namespace headscope::decoding {
namespace {

std::vector<float> applied(const Affine& layer, const std::vector<float>& input, bool with_silu) {
  const std::vector<float> weights = floats_of(layer.weight);
  std::vector<float> output = floats_of(*layer.bias);
  for (size_t row = 0; row < output.size(); ++row) {
    const double sum = std::inner_product(input.begin(), input.end(), &weights[row * input.size()],
                                          double{output[row]});
    output[row] = static_cast<float>(with_silu ? sum / (1 + std::exp(-sum)) : sum);
  }
  return output;
}

template <typename Visit>
void for_each_token(const Box& box, Visit visit) {
  box.for_each_line([&](int64_t frame, int64_t row, int64_t place) {
    for (int64_t i = 0; i < box.columns.size(); ++i) {
      visit(Extents{frame, row, box.columns.begin + i}, place + i);
    }
  });
}

}  // namespace

std::vector<float> modulation_at(const Checkpoint& checkpoint, double time) {
  constexpr int64_t kHalf = kTimeFeatures / 2;
  std::vector<float> features(kTimeFeatures);
  for (int64_t i = 0; i < kHalf; ++i) {
    const double frequency = std::pow(10000.0, -static_cast<double>(i) / kHalf);
    const double angle = checkpoint.config.time_multiplier * time * frequency;
    features[i] = static_cast<float>(std::cos(angle));
    features[kHalf + i] = static_cast<float>(std::sin(angle));
  }
  const std::vector<float> hidden = applied(checkpoint.time_in, features, true);
  return applied(checkpoint.modulation, applied(checkpoint.time_out, hidden, true), false);
}

void Projection::advance(Frames& arriving, Frames& finished, DecodeContext& decode_context) {
  using Scratch = DecodeContext::Scratch;
  const Affine& source = weights();
  const int64_t scratch =
      2 * Scratch::floats_for(kBatchTokens, std::max(source.inputs(), source.outputs()));
  while (!arriving.empty()) {
    if (!linear_) linear_.emplace(source, decode_context);
    Frames one;
    const Box box = {move_frames(arriving, one, 1), box_.rows, box_.columns};
    before(one.front(), decode_context);
    const std::vector<Box> batches = cut_into_batches(box, decode_context.threads());
    const double operations = 2.0 * source.inputs() * source.outputs() * box.tokens();
    decode_context.run(std::ssize(batches), scratch, operations, [&](int64_t index, Scratch own) {
      const Box& batch = batches[index];
      const Rows inputs = own.rows(batch.tokens(), source.inputs());
      const Rows outputs = own.rows(batch.tokens(), source.outputs());
      read(one, batch, inputs);
      linear_->apply(inputs, batch.tokens(), outputs);
      write(outputs, batch, one);
    });
    after(one.front());
    move_frames(one, finished, 1);
  }
}

void Projection::write(Rows outputs, const Box& batch, const Frames& frames) const {
  scatter(outputs, batch, frames, &Frame::x);
}

void LatentIn::before(Frame& frame, DecodeContext& decode_context) const {
  frame.x = TokenGrid(box_, weights().outputs(), decode_context);
}

void LatentIn::read(const Frames& /*frames*/, const Box& batch, Rows inputs) const {
  const std::vector<float> mean = floats_of(checkpoint_.latent_mean);
  const std::vector<float> spread = floats_of(checkpoint_.latent_std);
  const auto scale = static_cast<float>(checkpoint_.config.latent_scale);
  for_each_token(batch, [&](const Extents& place, int64_t token) {
    float* channels = inputs[token];
    video_.read_latent(place, channels);
    for (size_t i = 0; i < mean.size(); ++i) {
      channels[i] = channels[i] * spread[i] / scale + mean[i];
    }
  });
}

void PixelsIn::before(Frame& frame, DecodeContext& decode_context) const {
  if (step_ == 0) {
    frame.context = std::exchange(frame.x, {});
    frame.pixels = TokenGrid(box_, weights().inputs(), decode_context);
  }
  frame.x = TokenGrid(box_, weights().outputs(), decode_context);
}

void PixelsIn::read(const Frames& frames, const Box& batch, Rows inputs) const {
  if (step_ > 0) return gather(frames, &Frame::pixels, batch, inputs);
  for_each_token(
      batch, [&](const Extents& place, int64_t token) { video_.read_noise(place, inputs[token]); });
  scatter(inputs, batch, frames, &Frame::pixels);
}

void PixelsIn::after(Frame& frame) const {
  if (replaces_pixels()) frame.pixels = {};
}

void PixelsOut::before(Frame& frame, DecodeContext& decode_context) const {
  if (replaces_pixels()) frame.pixels = TokenGrid(box_, weights().outputs(), decode_context);
}

void PixelsOut::read(const Frames& frames, const Box& batch, Rows inputs) const {
  const std::vector<float> gain = floats_of(checkpoint_.norm_out);
  const auto normalize = dense::best_kernels().normalize;
  gather(frames, &Frame::x, batch, inputs);
  for (int64_t token = 0; token < batch.tokens(); ++token) {
    normalize(inputs[token], gain.data(), nullptr, std::ssize(gain), inputs[token]);
  }
}

void PixelsOut::write(Rows outputs, const Box& batch, const Frames& frames) const {
  if (replaces_pixels()) return scatter(outputs, batch, frames, &Frame::pixels);
  const bool predicts_x0 = checkpoint_.config.predicts_x0;
  const auto divisor = static_cast<float>(video_.steps() - (predicts_x0 ? step_ : 0));
  const TokenGrid& pixels = frames.front().pixels;
  for_each_token(batch, [&](const Extents& place, int64_t token) {
    float* patch = pixels.at(place[1], place[2]).data;
    for (int64_t i = 0; i < pixels.width; ++i) {
      patch[i] -= (predicts_x0 ? patch[i] - outputs[token][i] : outputs[token][i]) / divisor;
    }
  });
}

void PixelsOut::after(Frame& frame) const {
  frame.x = {};
  if (is_last_step()) frame.context = {};
}

}  // namespace headscope::decoding
