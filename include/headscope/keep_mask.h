#pragma once

#include <array>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "headscope/edits.h"

namespace headscope {

/// The attentions that LTX-2 can skip, in the order of its keep-mask.
inline constexpr std::array<Stream, 4> kPerturbationTypes = {
    Stream::kVideoSelf, Stream::kAudioSelf, Stream::kAudioToVideo, Stream::kVideoToAudio};

/// Reads a stream's name, or LTX-2's name for skipping it, such as SKIP_A2V_CROSS_ATTN.
[[nodiscard]] Stream parse_perturbation_type(std::string_view name);

/// What one sample skips: an index list of blocks for each type. A blank list is no block.
using Perturbations = std::map<Stream, std::string>;

/// Which attentions each sample of a batch keeps.
class KeepMask {
 public:
  KeepMask(const std::vector<Perturbations>& samples, int blocks);

  /// fp32 [type, block, sample]: 1 keeps and 0 skips.
  [[nodiscard]] const Tensor& values() const { return values_; }

  [[nodiscard]] bool any_in_batch(Stream type, int block) const;
  [[nodiscard]] bool all_in_batch(Stream type, int block) const;

  /// The skips that apply it to every forward. One sample stands for a batch of any size.
  [[nodiscard]] std::vector<Edit> edits() const;

 private:
  [[nodiscard]] std::span<const float> samples_of(Stream type, int block) const;

  Tensor values_;
};

}  // namespace headscope
