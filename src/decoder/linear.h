#pragma once

#include "decoder/checkpoint.h"
#include "decoder/decode_context.h"

namespace headscope::decoding {

/// Tokens that go through a product together: few enough for L2, and enough to pay for the weights.
inline constexpr int64_t kBatchTokens = 192;

/// A linear layer in fp32, with its weights in the order in which the product reads them.
class Linear {
 public:
  Linear(const Affine& source, DecodeContext& decode_context);

  /// The outputs must come from `Scratch::rows`.
  void apply(Rows inputs, int64_t tokens, Rows outputs) const {
    run(inputs, tokens, outputs, false);
  }
  void add_to(Rows inputs, int64_t tokens, Rows outputs) const {
    run(inputs, tokens, outputs, true);
  }

 private:
  struct Panel {
    neighborhood::Range outputs;
    neighborhood::Range inputs;
    int64_t offset;
  };

  void pack(const Affine& source, const Panel& panel, const std::vector<float>& gate) const;
  void run(Rows inputs, int64_t tokens, Rows outputs, bool accumulates) const;

  const dense::Kernels* kernels_ = &dense::best_kernels();
  std::vector<Panel> panels_;
  Buffer weights_;
  float* bias_ = nullptr;
};

/// Lets the system drop the checkpoint's pages of a matrix, once it is packed.
void release_pages(const Affine& source);

}  // namespace headscope::decoding
