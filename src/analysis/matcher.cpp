#include "analysis/matcher.h"

#include <cmath>

#include "core/convert.h"
#include "core/numbers.h"

namespace headscope {

Matcher::Matcher(const std::vector<const Head*>& heads, const TokenLayout& grid) : grid_(grid) {
  for (const Head* head : heads) {
    const Record& record = *head->records.front();
    const int64_t index = index_of(record.qk_heads, head->number).value();
    const Tensor k = convert(record.find(arrays::kK)->load(index), DType::kFloat32);
    const int64_t size = k.shape()[1];
    const Tensor by_frame(DType::kFloat32, {grid.frames, size, grid.frame_tokens()});
    for (int64_t token = 0; token < grid.grid_tokens(); ++token) {
      const std::span<const float> key = k.values<const float>({grid.extra_before + token});
      float* column = by_frame.values<float>({token / grid.frame_tokens()}).data() +
                      token % grid.frame_tokens();
      for (int64_t channel = 0; channel < size; ++channel) {
        column[channel * grid.frame_tokens()] = key[channel];
      }
    }
    const auto scale = static_cast<float>(record.scale);
    heads_.push_back(
        {convert(record.find(arrays::kQ)->load(index), DType::kFloat32, scale), by_frame});
  }
}

std::vector<float> Matcher::weights(const GridPosition& from, int64_t frame) const {
  std::vector<float> mean(grid_.frame_tokens());
  for (const Kept& head : heads_) {
    std::vector<float> scores(mean.size());
    const float* keys = head.k.values<const float>({frame}).data();
    for (const float factor : head.q.values<const float>({grid_.token_at(from)})) {
      for (size_t place = 0; place < scores.size(); ++place) {
        scores[place] += factor * keys[place];
      }
      keys += scores.size();
    }
    const float highest = std::ranges::max(scores);
    std::ranges::transform(scores, scores.begin(),
                           [&](float score) { return std::exp(score - highest); });
    const float total =
        std::reduce(scores.begin(), scores.end()) * static_cast<float>(heads_.size());
    std::ranges::transform(mean, scores, mean.begin(),
                           [&](float sum, float one) { return sum + one / total; });
  }
  return mean;
}

Match Matcher::match(const GridPosition& from, int64_t frame) const {
  const std::vector<float> all = weights(from, frame);
  const int64_t best = std::ranges::max_element(all) - all.begin();
  Match found{.peak = {frame, best / grid_.columns, best % grid_.columns}, .confidence = all[best]};
  double total = 0;
  for (int64_t place = 0; place < std::ssize(all); ++place) {
    const GridPosition position{frame, place / grid_.columns, place % grid_.columns};
    if (!are_neighbours(position, found.peak)) continue;
    found.row += all[place] * static_cast<double>(position.row);
    found.column += all[place] * static_cast<double>(position.column);
    total += all[place];
  }
  found.row /= total;
  found.column /= total;
  return found;
}

bool Matcher::leads_back(const Match& match, const GridPosition& from) const {
  return !std::isnan(match.confidence) &&
         are_neighbours(this->match(match.peak, from.frame).peak, from);
}

}  // namespace headscope
