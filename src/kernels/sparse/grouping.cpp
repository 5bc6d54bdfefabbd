// Halves a set of tokens along its main axis, again and again. Unlike k-means, that leaves every
// block but the last full, so no tile is wasted.
//
// The axis comes from a sample of the set. Power iterations find the direction in which it spreads
// most. Further rounds count only which side of the mean a token lies on, as 2-means does, which
// keeps a few outliers from choosing the axis.
#include "kernels/sparse/grouping.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <vector>

#include "core/numbers.h"
#include "headscope/attention.h"

namespace headscope::sparse {
namespace {

constexpr int64_t kMostSampled = 256;
constexpr int kPowerRounds = 2;
constexpr int kSideRounds = 2;

using Axis = std::array<float, kMaxHeadSize>;

class Halving {
 public:
  Halving(Rows tokens, int64_t count, int64_t block_size)
      : tokens_(tokens), block_size_(block_size), along_(count), ranked_(count) {}

  void group(std::span<int> order) {
    const int64_t count = std::ssize(order);
    const int64_t blocks = ceil_div(count, block_size_);
    if (blocks < 2) return;
    kernels_.project(tokens_, order, main_axis(order).data(), along_.data());
    for (int64_t i = 0; i < count; ++i) {
      ranked_[i] = {along_[i], order[i]};
    }
    const int64_t half = blocks / 2 * block_size_;
    std::nth_element(ranked_.begin(), ranked_.begin() + half, ranked_.begin() + count,
                     [](const Ranked& a, const Ranked& b) { return a.along < b.along; });
    for (int64_t i = 0; i < count; ++i) {
      order[i] = ranked_[i].token;
    }
    group(order.first(half));
    group(order.subspan(half));
  }

 private:
  struct Ranked {
    float along;
    int token;
  };

  Axis main_axis(std::span<const int> order) {
    const int64_t count = std::min<int64_t>(std::ssize(order), kMostSampled);
    const std::span sample(sampled_.data(), count);
    for (int64_t i = 0; i < count; ++i) {
      sample[i] = order[i * std::ssize(order) / count];
    }
    Axis axis{};
    std::transform(tokens_[sample.front()], tokens_[sample.front()] + tokens_.stride,
                   tokens_[sample.back()], axis.begin(), std::minus());
    const std::span weights(along_.data(), count);
    for (int round = 0; round < kPowerRounds + kSideRounds; ++round) {
      kernels_.project(tokens_, sample, axis.data(), weights.data());
      centre(weights);
      if (round >= kPowerRounds) {
        for (float& weight : weights) {
          weight = std::copysign(1.0F, weight);
        }
        centre(weights);
      }
      kernels_.combine(tokens_, sample, weights.data(), axis.data());
      normalize(std::span(axis).first(tokens_.stride));
    }
    return axis;
  }

  /// Weights that sum to 0 cancel the tokens' mean.
  static void centre(std::span<float> weights) {
    const float mean =
        std::reduce(weights.begin(), weights.end()) / static_cast<float>(weights.size());
    for (float& weight : weights) {
      weight -= mean;
    }
  }

  static void normalize(std::span<float> axis) {
    const auto magnitude = [](float value) { return std::abs(value); };
    const float size =
        std::transform_reduce(axis.begin(), axis.end(), 1e-30F, std::plus(), magnitude);
    for (float& value : axis) {
      value /= size;
    }
  }

  const Kernels& kernels_ = best_kernels();
  Rows tokens_;
  int64_t block_size_;
  std::vector<float> along_;
  std::vector<Ranked> ranked_;
  std::array<int, kMostSampled> sampled_{};
};

}  // namespace

void group_similar(Rows tokens, std::span<int> order, int64_t block_size) {
  Halving(tokens, std::ssize(order), block_size).group(order);
}

std::vector<int> take_outliers(Rows tokens, std::vector<int>& order) {
  constexpr size_t kMost = 64;
  constexpr double kLeastSquareRatio = 2.5;
  const Kernels& kernels = best_kernels();
  std::vector<std::pair<float, int>> squares;
  double sum = 0;
  for (const int token : order) {
    float square = 0;
    kernels.project(tokens, {&token, 1}, tokens[token], &square);
    squares.emplace_back(square, token);
    sum += square;
  }
  const double least = kLeastSquareRatio * sum / static_cast<double>(order.size());
  std::erase_if(squares, [&](const auto& one) { return one.first <= least; });
  std::ranges::sort(squares, std::greater());

  std::vector<int> outliers(std::min(squares.size(), kMost));
  for (size_t i = 0; i < outliers.size(); ++i) {
    outliers[i] = squares[i].second;
  }
  std::ranges::sort(outliers);
  std::erase_if(order, [&](int token) { return std::ranges::binary_search(outliers, token); });
  return outliers;
}

}  // namespace headscope::sparse
