// Neighborhood attention as its definition states it, in float64. For each query it lists the keys
// of the window, and takes a plain softmax over them. Near an edge the window keeps its size and
// slides inward; on an axis that is too short, it shrinks to the axis.
#include <algorithm>
#include <cmath>

#include "core/convert.h"
#include "core/numbers.h"
#include "kernels/reference/reference.h"

namespace headscope::reference {
namespace {

using Place = std::array<int64_t, 3>;

std::vector<Place> window_of(const NeighborhoodInput& input, const Place& query) {
  std::vector<Place> keys = {{}};
  for (int axis = 0; axis < 3; ++axis) {
    const int64_t length = input.q.shape[1 + axis];
    const int64_t size = std::min(input.kernel[axis], length);
    const int64_t first = std::clamp<int64_t>(query[axis] - size / 2, 0, length - size);
    std::vector<Place> spread;
    for (Place key : keys) {
      for (key[axis] = first; key[axis] < first + size; ++key[axis]) {
        spread.push_back(key);
      }
    }
    keys = spread;
  }
  return keys;
}

std::vector<float> attend_window(const NeighborhoodInput& input, int64_t batch, const Place& query,
                                 int64_t head) {
  const int64_t size = input.q.shape[5];
  const auto at = [&](const TensorView& tensor, const Place& place, int64_t channel) {
    return load_double(tensor.address({batch, place[0], place[1], place[2], head, channel}),
                       tensor.dtype);
  };
  const std::vector<Place> keys = window_of(input, query);
  std::vector<double> scores(keys.size());
  for (size_t key = 0; key < keys.size(); ++key) {
    for (int64_t i = 0; i < size; ++i) {
      scores[key] += input.effective_scale() * at(input.q, query, i) * at(input.k, keys[key], i);
    }
  }
  const double row_max = *std::max_element(scores.begin(), scores.end());
  double total = 0;
  std::vector<double> sums(size);
  for (size_t key = 0; key < keys.size(); ++key) {
    const double weight = std::exp(scores[key] - row_max);
    total += weight;
    for (int64_t i = 0; i < size; ++i) {
      sums[i] += weight * at(input.v, keys[key], i);
    }
  }
  std::vector<float> output(size);
  std::transform(sums.begin(), sums.end(), output.begin(),
                 [total](double sum) { return static_cast<float>(sum / total); });
  return output;
}

}  // namespace

Tensor neighborhood_attention(const NeighborhoodInput& input, const Progress& progress) {
  const Shape& shape = input.q.shape;
  Tensor output(input.q.dtype, shape);
  const int64_t count = output.size() / shape[5];
  for (int64_t i = 0; i < count; ++i) {
    if (progress) progress(static_cast<double>(i) / static_cast<double>(count));
    const int64_t token = i / shape[4];
    const int64_t frame = token / shape[3] / shape[2];
    const Place query = {frame % shape[1], token / shape[3] % shape[2], token % shape[3]};
    store_floats(attend_window(input, frame / shape[1], query, i % shape[4]), output.dtype(),
                 output.data() + i * shape[5] * size_of(output.dtype()));
  }
  return output;
}

}  // namespace headscope::reference
