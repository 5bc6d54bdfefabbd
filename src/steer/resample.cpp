#include "steer/resample.h"

#include <algorithm>
#include <cmath>

#include "core/convert.h"

namespace headscope {
namespace {

constexpr int kTaps = 8;

struct Tap {
  int64_t cell = 0;
  double weight = 0;
};

/// The nearer old cell along one axis, then the farther.
std::array<Tap, 2> taps_along(int64_t cell, int64_t before, int64_t after) {
  const auto last = static_cast<double>(before - 1);
  const double centre =
      (static_cast<double>(cell) + 0.5) * static_cast<double>(before) / static_cast<double>(after);
  const double place = std::clamp(centre - 0.5, 0.0, last);
  const double nearer = std::round(place);
  const double farther = nearer > place ? nearer - 1 : std::min(nearer + 1, last);
  const double distance = std::abs(place - nearer);
  return {
      {{static_cast<int64_t>(nearer), 1 - distance}, {static_cast<int64_t>(farther), distance}}};
}

}  // namespace

Resampling resampling(const TokenLayout& from, const TokenLayout& to) {
  Resampling result{Tensor::zeros(DType::kInt32, {kTaps, to.tokens()}),
                    Tensor::zeros(DType::kFloat32, {kTaps, to.tokens()})};
  for (int64_t token = 0; token < to.tokens(); ++token) {
    const std::optional<GridPosition> place = to.position_of(token);
    if (!place) continue;
    int64_t tap = 0;
    for (const Tap& frame : taps_along(place->frame, from.frames, to.frames)) {
      for (const Tap& row : taps_along(place->row, from.rows, to.rows)) {
        for (const Tap& column : taps_along(place->column, from.columns, to.columns)) {
          result.index.values<int32_t>({tap})[token] =
              static_cast<int32_t>(from.token_at({frame.cell, row.cell, column.cell}));
          result.weight.values<float>({tap++})[token] =
              static_cast<float>(frame.weight * row.weight * column.weight);
        }
      }
    }
  }
  return result;
}

Tensor resample(const Tensor& tokens, const Resampling& resampling) {
  const Tensor old = convert(tokens, DType::kFloat32);
  const int64_t count = resampling.index.shape()[1];
  Tensor result = Tensor::zeros(DType::kFloat32, {count, old.shape()[1]});
  for (int64_t tap = 0; tap < resampling.index.shape()[0]; ++tap) {
    const std::span<const int32_t> index = resampling.index.values<const int32_t>({tap});
    const std::span<const float> weight = resampling.weight.values<const float>({tap});
    for (int64_t token = 0; token < count; ++token) {
      if (weight[token] == 0) continue;
      const std::span<float> sums = result.values<float>({token});
      std::ranges::transform(old.values<const float>({index[token]}), sums, sums.begin(),
                             [&](float value, float sum) { return sum + weight[token] * value; });
    }
  }
  return result;
}

Tensor cut(const Tensor& tensor, int64_t first, int64_t count) {
  Shape shape = tensor.shape();
  if (count == shape[1]) return tensor;
  shape[1] = count;
  Tensor part(tensor.dtype(), shape);
  for (int64_t i = 0; count > 0 && i < shape[0]; ++i) {
    std::copy_n(tensor.bytes({i, first}).data(), part.bytes({i}).size(), part.bytes({i}).data());
  }
  return part;
}

Tensor load_head(const TensorView& tensor, int64_t row, int head) {
  Tensor values(DType::kFloat32, {tensor.shape[1], tensor.shape[3]});
  for (int64_t token = 0; token < tensor.shape[1]; ++token) {
    load_floats(tensor.address({row, token, head}), tensor.dtype, tensor.strides[3],
                values.values<float>({token}));
  }
  return values;
}

}  // namespace headscope
