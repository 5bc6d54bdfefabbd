#pragma once

namespace headscope {

/// What an engine measures for each query. The engines in Python keep to the same order.
/// Distances come as a mean and a variance about it, because raw second moments cancel in fp32.
enum RowColumn {
  kRowEntropy,  ///< NaN marks a dead query.
  kRowSink,
  // The rest are present only with a layout. Each probe has a column after the last.
  kRowSpatial,
  kRowTemporal,
  kRowExtra,
  kRowTube,
  kRowFrameMean,  ///< Over the keys on the grid; 0 if they have no mass.
  kRowFrameVariance,
  kRowDistanceMean,  ///< Over the keys of the query's frame; 0 if they have no mass.
  kRowDistanceVariance,
  kRowColumnCount
};

/// What an engine on a device sends back of each column but the probes', for each head. The mean
/// and the spread of a distance are weighted by the mass that they were taken over, and the
/// positional columns take only the rows on the grid.
enum SummaryField {
  kSummaryMean,     ///< Over the live rows, or NaN. A variance is pooled about its column's mean.
  kSummarySquares,  ///< The sum of the squared steps between neighbouring rows' shares in the mean.
  kSummaryCount,    ///< Of those rows. In the first column, NaN marks input that was not finite.
  kSummaryFieldCount
};

/// A bias of this size swallows any score even in float64, so a row that has its maximum there (one
/// of lowest-finite values) attends evenly to its maximum keys, in the reference and in PyTorch
/// alike.
inline constexpr float kAbsorbingBias = 0x1p53F;

/// A key whose bias is lower than this, against its row's maximum and in base 2, has a weight that
/// is 0 in fp32 whatever its score. That holds for the -10000 of diffusers' padding as for
/// -infinity, unless the scores are huge. `score_bound` is |scale| |q| |k| at its largest.
constexpr float negligible_bias(float score_bound) {
  constexpr float kUnderflow = 160;
  constexpr float kSpreadWithRounding = 2.01F;
  return -(kSpreadWithRounding * score_bound + kUnderflow);
}

}  // namespace headscope
