#include "headscope/keep_mask.h"

#include <algorithm>

#include "core/choice.h"
#include "headscope/selectors.h"

namespace headscope {
namespace {

int64_t place_of_type(Stream type) {
  const std::optional<int64_t> place = index_of(kPerturbationTypes, type);
  if (!place) fail("{} cannot be perturbed; to silence it, use Scale(vo=0)", name_of(type));
  return *place;
}

}  // namespace

Stream parse_perturbation_type(std::string_view name) {
  constexpr std::array<std::string_view, 4> kLtxNames = {
      "skip_video_self_attn", "skip_audio_self_attn", "skip_a2v_cross_attn", "skip_v2a_cross_attn"};
  if (const auto place = index_of(kLtxNames, normalize_typed(name))) {
    return kPerturbationTypes.at(*place);
  }
  return parse_stream(name, {kPerturbationTypes.begin(), kPerturbationTypes.end()});
}

KeepMask::KeepMask(const std::vector<Perturbations>& samples, int blocks) {
  constexpr int kMaxBlocks = 10'000;
  if (samples.empty()) fail("a keep-mask needs at least one sample");
  if (blocks < 1 || blocks > kMaxBlocks) fail("blocks={} must be from 1 to {}", blocks, kMaxBlocks);
  values_ = Tensor::full({std::ssize(kPerturbationTypes), blocks, std::ssize(samples)}, 1);
  for (size_t sample = 0; sample < samples.size(); ++sample) {
    for (const auto& [type, skipped] : samples[sample]) {
      if (trim(skipped).empty()) continue;
      for (const int block : IndexList(skipped, "block").resolve(blocks)) {
        values_.values<float>({place_of_type(type), block})[sample] = 0;
      }
    }
  }
}

std::span<const float> KeepMask::samples_of(Stream type, int block) const {
  validate_indices({&block, 1}, values_.shape()[1], "block");
  return values_.values<const float>({place_of_type(type), block});
}

bool KeepMask::any_in_batch(Stream type, int block) const {
  return std::ranges::min(samples_of(type, block)) == 0;
}

bool KeepMask::all_in_batch(Stream type, int block) const {
  return std::ranges::max(samples_of(type, block)) == 0;
}

std::vector<Edit> KeepMask::edits() const {
  const int samples = static_cast<int>(values_.shape()[2]);
  std::vector<Edit> skips;
  for (const Stream type : kPerturbationTypes) {
    for (int sample = 0; sample < samples; ++sample) {
      std::vector<int> blocks = all_indices(values_.shape()[1]);
      std::erase_if(blocks, [&](int block) { return samples_of(type, block)[sample] != 0; });
      if (blocks.empty()) continue;
      skips.push_back({.kind = EditKind::kSkip,
                       .targets = format_indices(blocks) + ":all",
                       .stream = std::string(name_of(type)),
                       .rows = samples == 1 ? "all" : std::to_string(sample),
                       .batch = samples == 1 ? std::nullopt : std::optional(samples)});
    }
  }
  return skips;
}

}  // namespace headscope
