#pragma once

#include <optional>

#include "core/fail.h"
#include "headscope/tensor.h"

namespace headscope {

/// The mean of fp32 maps from several steps or rows. It takes over the first one's memory.
class WeightedMean {
 public:
  void add(const Tensor& map, int weight = 1) {
    total_ += weight;
    if (!mean_) {
      mean_ = map;
      return;
    }
    if (map.shape() != mean_->shape()) {
      fail(
          "this head's maps have the shapes {} and {} at different steps, so they have no mean; "
          "choose a step",
          format_shape(mean_->shape()), format_shape(map.shape()));
    }
    const auto share = static_cast<float>(weight / total_);
    const std::span<const float> values = map.values<const float>();
    const std::span<float> mean = mean_->values<float>();
    for (size_t i = 0; i < mean.size(); ++i) {
      mean[i] += (values[i] - mean[i]) * share;
    }
  }

  [[nodiscard]] const std::optional<Tensor>& result() const { return mean_; }

 private:
  std::optional<Tensor> mean_;
  double total_ = 0;
};

}  // namespace headscope
