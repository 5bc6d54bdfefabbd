#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "kernels/sparse/head.h"

namespace headscope::sparse {

/// Needs are sorted into levels, each twice as high as the one before.
inline constexpr int kLevels = 48;

/// What some sampled queries suffer. Entry n is for leaving the levels below n to their summaries.
struct ErrorCurve {
  std::array<double, kLevels> squared_errors{};
  std::array<double, kLevels> fourth_powers{};  ///< Of the errors.
  double squared_outputs = 0;
  double queries = 0;

  void add(const ErrorCurve& other);
};

/// Measures the curve of a panel of queries. It has one thread's buffers for that.
class Calibration {
 public:
  Calibration(const AttentionInput& input, const Packing& packing);

  /// `places` are in the order of the head's grouped queries.
  [[nodiscard]] ErrorCurve measure(const Head& head, std::span<const int> places, Workspace& work);

 private:
  void sum_by_level(const Head& head, int64_t queries);
  void add_query(int64_t query, ErrorCurve& curve) const;

  const Kernels& kernels_;
  Sizes sizes_;
  Tensor probabilities_;
  Tensor block_numerators_;
  std::vector<uint8_t> levels_;  ///< [key blocks][queries]

  /// [queries][levels + 1]: how far each level's exact sums exceed its summaries', then the sums of
  /// all keys.
  Tensor numerators_;
  std::vector<double> denominators_;
};

struct Choice {
  float threshold = 0;  ///< The least need for which a key block is exact.
  double density = 1;
  double unevenness = 0;  ///< The variance of the queries' squared errors, over their squared mean.
};

/// The highest threshold up to which the error keeps to the budget. `needs` are those of the
/// sampled queries' blocks.
[[nodiscard]] Choice choose(const ErrorCurve& curve, double budget, const Needs& needs);

}  // namespace headscope::sparse
