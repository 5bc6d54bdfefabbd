#pragma once

#include <span>
#include <string>
#include <vector>

#include "figures/head_axes.h"
#include "headscope/report.h"
#include "images/encode.h"
#include "store/json.h"

/// The report's data. web/js/data.js reads it.
namespace headscope::report {

/// One stage, stream, pass and evaluation. Its cells count heads within blocks.
struct View {
  Selection selection;
  HeadTable table;
  std::vector<BlockHead> leaders;  ///< All heads, those that stand out first.
  Json json;
};

/// With the metrics of every `step_stride`th step and of the mean. The view that the page opens
/// on comes first.
[[nodiscard]] std::vector<View> make_views(const Run& run, const ReportOptions& options,
                                           int step_stride);

/// Adds as many maps as fit in `bytes`.
void add_maps(const Run& run, std::vector<View>& views, const Targets& chosen, int64_t bytes,
              const Execution& execution);

/// Null unless the run keeps q and k of a video.
[[nodiscard]] Json encode_tracks(const Run& run, const ReportOptions& options,
                                 const Execution& execution);

[[nodiscard]] inline std::string encode(const Tensor& tensor) {
  return base64(tensor.bytes());
}

}  // namespace headscope::report
