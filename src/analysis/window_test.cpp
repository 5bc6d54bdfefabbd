// The head test of Sparse VideoGen (Xi et al., arXiv:2502.01776).
#include "analysis/window_test.h"

#include <cmath>
#include <random>

#include "analysis/recompute.h"
#include "core/convert.h"
#include "core/numbers.h"

namespace headscope {
namespace {

/// Each window holds about this share of the grid, as in the paper.
constexpr double kWindowShare = 0.3;

/// One from each of `count` equal stretches of the grid.
std::vector<int> spread_queries(const TokenLayout& layout, int64_t count) {
  const int64_t tokens = layout.grid_tokens();
  count = std::min(count, tokens);
  std::mt19937 random(0);
  std::vector<int> queries;
  for (int64_t i = 0; i < count; ++i) {
    const auto [first, end] = std::pair(i * tokens / count, (i + 1) * tokens / count);
    queries.push_back(static_cast<int>(layout.extra_before + first + random() % (end - first)));
  }
  return queries;
}

/// Marks the `count` of `size` items that are nearest. Ties go to the lower index.
template <typename Distance>
std::vector<bool> nearest(int64_t size, int64_t count, Distance distance) {
  std::vector<int> order = all_indices(size);
  std::ranges::stable_sort(order, {}, distance);
  std::vector<bool> is_near(size);
  for (int64_t i = 0; i < count; ++i) {
    is_near[order[i]] = true;
  }
  return is_near;
}

/// One query's output from some of its keys, renormalised as a softmax over only those is.
class PartialOutput {
 public:
  explicit PartialOutput(int64_t size) : sums_(size) {}

  void add(float weight, const float* value) {
    mass_ += weight;
    for (size_t i = 0; i < sums_.size(); ++i) {
      sums_[i] += weight * value[i];
    }
  }

  [[nodiscard]] double squared_distance(const PartialOutput& other) const {
    double sum = 0;
    for (size_t i = 0; i < sums_.size(); ++i) {
      sum += std::pow(at(i) - other.at(i), 2);
    }
    return sum;
  }

 private:
  [[nodiscard]] double at(size_t i) const { return mass_ == 0 ? 0 : sums_[i] / mass_; }

  std::vector<float> sums_;
  double mass_ = 0;
};

class WindowTest {
 public:
  explicit WindowTest(const TokenLayout& layout)
      : layout_(layout),
        frames_(std::max<int64_t>(1, std::llround(kWindowShare * layout.frames))),
        places_(ceil_div(frames_ * layout.frame_tokens(), layout.frames)) {}

  void add(int query, std::span<const float> weights, const Tensor& v) {
    const GridPosition at = layout_.position_of(query).value();
    const std::vector<bool> near_frames =
        nearest(layout_.frames, frames_, [&](int frame) { return std::abs(frame - at.frame); });
    const std::vector<bool> near_places = nearest(layout_.frame_tokens(), places_, [&](int place) {
      const int64_t down = place / layout_.columns - at.row;
      const int64_t across = place % layout_.columns - at.column;
      return down * down + across * across;
    });

    const int64_t size = v.shape()[1];
    const float* values = v.values<const float>().data();
    const PartialOutput nothing(size);
    PartialOutput whole = nothing;
    PartialOutput spatial = nothing;
    PartialOutput temporal = nothing;
    for (int64_t key = 0; key < std::ssize(weights); ++key) {
      const std::optional<GridPosition> there = layout_.position_of(key);
      const float* value = values + key * size;
      whole.add(weights[key], value);
      if (!there || near_frames[there->frame]) spatial.add(weights[key], value);
      if (!there || near_places[there->row * layout_.columns + there->column]) {
        temporal.add(weights[key], value);
      }
    }
    energy_ += whole.squared_distance(nothing);
    squares_.spatial += whole.squared_distance(spatial);
    squares_.temporal += whole.squared_distance(temporal);
  }

  [[nodiscard]] WindowErrors errors() const {
    return {std::sqrt(squares_.spatial / energy_), std::sqrt(squares_.temporal / energy_)};
  }

 private:
  TokenLayout layout_;
  int64_t frames_;
  int64_t places_;
  double energy_ = 0;
  WindowErrors squares_;
};

}  // namespace

std::optional<WindowErrors> window_errors(const Head& head, const TokenLayout& layout,
                                          int queries) {
  if (queries == 0 || layout.frames == 1) return std::nullopt;
  std::optional<WindowTest> test;
  for (const Record* record : head.records) {
    const std::optional<int64_t> index = index_of(record->v_heads, head.number);
    if (!index || record->queries != record->keys) continue;
    if (!test) test.emplace(layout);
    const Tensor v = convert(record->find(arrays::kV)->load(*index), DType::kFloat32);
    for_each_row(*record, head.number, spread_queries(layout, queries), {.threads = 1},
                 [&](int query, std::span<const float> weights) { test->add(query, weights, v); });
  }
  return test ? std::optional(test->errors()) : std::nullopt;
}

}  // namespace headscope
