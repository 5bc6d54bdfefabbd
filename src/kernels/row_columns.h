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

/// A bias of this size swallows any score even in float64, so a row that peaks there (one of
/// lowest-finite values) attends evenly to its peak keys, in the reference and in PyTorch alike.
inline constexpr float kAbsorbingBias = 0x1p53F;

}  // namespace headscope
