#pragma once

#include <array>
#include <string_view>

namespace headscope {

/// The numbers that describe a head, in the order of every metrics array.
enum Metric {
  kEntropy,
  kEntropyNorm,
  kSink,
  kSpatial,
  kTemporal,
  kExtra,
  kTube,
  kFrameDistMean,
  kFrameDistStd,
  kFrameDistMeanNorm,
  kFrameDistStdNorm,
  kSpatialDistMean,
  kSpatialDistStd,
  kSpatialDistMeanNorm,
  kSpatialDistStdNorm,
  kMetricCount
};

struct MetricInfo {
  std::string_view name;
  std::string_view meaning;
};

inline constexpr std::array<MetricInfo, kMetricCount> kMetrics = {{
    {"entropy", "How widely a query spreads its attention, in nats"},
    {"entropy_norm", "Entropy over its maximum: 0 is one key, 1 is uniform"},
    {"sink", "Share of attention on the first and last key"},
    {"spatial", "Share of attention on the query's own frame"},
    {"temporal", "Share of attention on other frames"},
    {"extra", "Share of attention on tokens outside the grid"},
    {"tube", "Share of attention on the same place in other frames"},
    {"frame_dist_mean", "Mean distance from query to key, in frames"},
    {"frame_dist_std", "Spread of the distance in frames"},
    {"frame_dist_mean_norm", "Mean distance in frames, over the clip's length"},
    {"frame_dist_std_norm", "Spread of the distance in frames, over the clip's length"},
    {"spatial_dist_mean", "Mean distance within the query's frame, in patches"},
    {"spatial_dist_std", "Spread of the distance in patches"},
    {"spatial_dist_mean_norm", "Mean distance in patches, over the frame's diagonal"},
    {"spatial_dist_std_norm", "Spread of the distance in patches, over the frame's diagonal"},
}};

[[nodiscard]] Metric parse_metric(std::string_view name);

}  // namespace headscope
