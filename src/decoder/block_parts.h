// The parts of a block that work on single tokens.
#pragma once

#include "decoder/layer.h"

namespace headscope::decoding {

/// The MLP takes this much of its hidden width at a time, which then stays in L2.
inline constexpr int64_t kHiddenPart = 256;

class Norm {
 public:
  explicit Norm(const TensorView& weight) : gain_(floats_of(weight)) {}

  /// Takes the shift from a row of the modulation, and the scale from the row before.
  void modulate(std::span<const float> modulation, int64_t shift_row) {
    const auto shift = modulation.subspan(shift_row * gain_.size(), gain_.size());
    const auto scale = modulation.subspan((shift_row - 1) * gain_.size());
    shift_.assign(shift.begin(), shift.end());
    for (size_t i = 0; i < gain_.size(); ++i) {
      gain_[i] *= 1 + scale[i];
    }
  }

  void apply(Rows in, int64_t tokens, Rows out) const {
    for (int64_t token = 0; token < tokens; ++token) {
      normalize_(in[token], gain_.data(), shift_.empty() ? nullptr : shift_.data(),
                 std::ssize(gain_), out[token]);
    }
  }

 private:
  std::vector<float> gain_;
  std::vector<float> shift_;
  decltype(dense::Kernels::normalize) normalize_ = dense::best_kernels().normalize;
};

inline Linear packed_once(const Affine& source, DecodeContext& decode_context) {
  Linear linear(source, decode_context);
  if (!decode_context.rehearses()) release_pages(source);
  return linear;
}

class Mlp {
 public:
  Mlp(const BlockWeights& weights, DecodeContext& decode_context) {
    for (const Range& hidden : Range{0, weights.gate.outputs()}.cut(kHiddenPart)) {
      Affine down = weights.down;
      down.weight = down.weight.slice(1, hidden.begin, hidden.end);
      parts_.push_back(
          {packed_once(weights.gate.some_outputs(hidden.begin, hidden.size()), decode_context),
           packed_once(weights.up.some_outputs(hidden.begin, hidden.size()), decode_context),
           Linear(down, decode_context), hidden.size()});
      if (!decode_context.rehearses()) release_pages(weights.down);
    }
  }

  void add_to(Rows in, int64_t tokens, Rows out, DecodeContext::Scratch scratch) const {
    const Rows gates = scratch.rows(tokens, kHiddenPart);
    const Rows ups = scratch.rows(tokens, kHiddenPart);
    const auto gate = dense::best_kernels().gate;
    for (const Part& part : parts_) {
      part.gate.apply(in, tokens, gates);
      part.up.apply(in, tokens, ups);
      for (int64_t token = 0; token < tokens; ++token) {
        gate(gates[token], ups[token], part.width);
      }
      part.down.add_to(gates, tokens, out);
    }
  }

 private:
  struct Part {
    Linear gate;
    Linear up;
    Linear down;
    int64_t width;
  };

  std::vector<Part> parts_;
};

}  // namespace headscope::decoding
