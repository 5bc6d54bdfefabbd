#include "decoder/linear.h"

#include "core/convert.h"
#include "store/platform.h"

namespace headscope::decoding {
namespace {

/// Outputs whose sums stay in L2 while all inputs pass.
constexpr int64_t kOutputBlock = 256;

}  // namespace

Linear::Linear(const Affine& source, DecodeContext& decode_context) {
  const int64_t width = kernels_->panel_width;
  const int64_t padded = round_up(source.outputs(), width);
  weights_ = decode_context.allocate(padded * (source.inputs() + 1));
  if (decode_context.rehearses()) return;

  std::vector<int64_t> block_starts;
  int64_t offset = 0;
  for (const neighborhood::Range& block :
       neighborhood::Range{0, source.outputs()}.cut(kOutputBlock)) {
    for (const neighborhood::Range& inputs :
         neighborhood::Range{0, source.inputs()}.cut(kernels_->panel_depth)) {
      block_starts.push_back(std::ssize(panels_));
      for (const neighborhood::Range& outputs : block.cut(width)) {
        panels_.push_back({outputs, inputs, std::exchange(offset, offset + inputs.size() * width)});
      }
    }
  }
  block_starts.push_back(std::ssize(panels_));
  const std::vector<float> gate =
      source.gate ? floats_of(*source.gate) : std::vector<float>(source.outputs(), 1);
  decode_context.run(
      std::ssize(block_starts) - 1, 0, 0, [&](int64_t block, DecodeContext::Scratch) {
        for (int64_t panel = block_starts[block]; panel < block_starts[block + 1]; ++panel) {
          pack(source, panels_[panel], gate);
        }
      });
  if (!source.bias) return;
  bias_ = weights_.get() + offset;
  const std::vector<float> bias = floats_of(*source.bias);
  std::transform(bias.begin(), bias.end(), gate.begin(), bias_, std::multiplies());
}

void Linear::pack(const Affine& source, const Panel& panel, const std::vector<float>& gate) const {
  constexpr int64_t kTogether = 16;
  constexpr int64_t kDeepest = 256;
  const int64_t width = kernels_->panel_width;
  std::array<std::array<float, kDeepest>, kTogether> rows;
  for (const neighborhood::Range& outputs : panel.outputs.cut(kTogether)) {
    for (int64_t row = 0; row < outputs.size(); ++row) {
      const std::span<float> values = std::span(rows[row]).first(panel.inputs.size());
      load_floats(source.weight.address({outputs.begin + row, panel.inputs.begin}),
                  source.weight.dtype, 1, values);
      for (const float factor = gate[outputs.begin + row]; float& value : values) {
        value *= factor;
      }
    }
    float* line = weights_.get() + panel.offset + outputs.begin - panel.outputs.begin;
    kernels_->transpose(rows[0].data(), kDeepest, outputs.size(), panel.inputs.size(), line, width);
  }
}

void Linear::run(Rows inputs, int64_t tokens, Rows outputs, bool accumulates) const {
  for (const Panel& panel : panels_) {
    const bool is_first = panel.inputs.begin == 0;
    kernels_->multiply({{inputs.data + panel.inputs.begin, inputs.stride},
                        {outputs.data + panel.outputs.begin, outputs.stride},
                        tokens,
                        weights_.get() + panel.offset,
                        panel.inputs.size(),
                        is_first && bias_ != nullptr ? bias_ + panel.outputs.begin : nullptr,
                        accumulates || !is_first});
  }
}

void release_pages(const Affine& source) {
  const TensorView& weight = source.weight;
  platform::drop_mapped_pages(weight.data, element_count(weight.shape) * size_of(weight.dtype));
}

}  // namespace headscope::decoding
