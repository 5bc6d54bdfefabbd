#include "headscope/guider.h"

#include <cmath>
#include <numeric>

#include "core/convert.h"
#include "core/fail.h"

namespace headscope {
namespace {

/// The deviation, but for a factor that depends only on the count.
double spread_of(std::span<const float> values) {
  const double mean =
      std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
  double squares = 0;
  for (const float value : values) {
    squares += (value - mean) * (value - mean);
  }
  return std::sqrt(squares);
}

void rescale_towards(std::span<const float> cond, std::span<float> guided, double share) {
  const double spread = spread_of(guided);
  if (spread == 0) return;
  const auto factor = static_cast<float>(share * spread_of(cond) / spread + 1 - share);
  for (float& value : guided) {
    value *= factor;
  }
}

}  // namespace

void Guider::validate() const {
  if (!std::isfinite(cfg + stg + modality + rescale)) {
    fail("cfg={}, stg={}, modality={} and rescale={} must all be finite", cfg, stg, modality,
         rescale);
  }
  if (skip_step < 0) fail("skip_step={} is negative; give 0 to compute every step", skip_step);
}

double Guider::weight(Pass pass) const {
  switch (pass) {
    case Pass::kUncond: return cfg - 1;
    case Pass::kPerturbed: return stg;
    case Pass::kIsolated: return modality - 1;
    default: return 0;
  }
}

bool Guider::skips(int step) const {
  return step % (int64_t{skip_step} + 1) != 0;
}

Tensor Guider::combine(const Tensor& cond, const std::optional<Tensor>& uncond,
                       const std::optional<Tensor>& perturbed,
                       const std::optional<Tensor>& isolated) const {
  validate();
  const Tensor base = convert(cond, DType::kFloat32);
  const std::span<const float> own = base.values<const float>();
  Tensor guided = base.clone();
  const std::span<float> sums = guided.values<float>();
  for (const auto& [pass, prediction] :
       {std::pair(Pass::kUncond, uncond), std::pair(Pass::kPerturbed, perturbed),
        std::pair(Pass::kIsolated, isolated)}) {
    const auto factor = static_cast<float>(weight(pass));
    if (factor == 0) continue;
    if (!prediction) fail("these scales need the {} prediction too", name_of(pass));
    if (prediction->shape() != cond.shape()) {
      fail("the {} prediction has the shape {}, and cond {}", name_of(pass),
           format_shape(prediction->shape()), format_shape(cond.shape()));
    }
    const Tensor converted = convert(*prediction, DType::kFloat32);
    const std::span<const float> other = converted.values<const float>();
    for (size_t i = 0; i < sums.size(); ++i) {
      sums[i] += factor * (own[i] - other[i]);
    }
  }
  if (rescale == 0) return guided;
  if (!rescale_rows || cond.shape().empty()) {
    rescale_towards(own, sums, rescale);
    return guided;
  }
  for (int64_t row = 0; row < cond.shape().front(); ++row) {
    rescale_towards(base.values<const float>({row}), guided.values<float>({row}), rescale);
  }
  return guided;
}

}  // namespace headscope
