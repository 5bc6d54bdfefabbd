#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "headscope/run.h"

/// The names and encodings of a record's arrays.
namespace headscope::arrays {

inline constexpr const char* kMetrics = "metrics";
inline constexpr const char* kErrors = "errors";
inline constexpr const char* kColumnPrefix = "column.";
inline constexpr const char* kColumnErrorPrefix = "column_error.";
inline constexpr const char* kKeyMap = "key_map";
inline constexpr const char* kQueryMap = "query_map";
inline constexpr const char* kProbePrefix = "probe.";
inline constexpr const char* kMeanPrefix = "mean.";
inline constexpr const char* kQ = "q";
inline constexpr const char* kK = "k";
inline constexpr const char* kV = "v";
inline constexpr const char* kOutput = "output";
inline constexpr const char* kOutputHeads = "output_heads";
inline constexpr const char* kMaskRows = "mask_rows";
inline constexpr const char* kMaskIndex = "mask_index";
inline constexpr const char* kDenseMap = "dense_map";
inline constexpr const char* kDenseHeads = "dense_heads";
inline constexpr const char* kHeadMeanSteps = "head_mean_steps";

/// One of a head's `metrics` or `errors`. NaN if the run is older than the metric.
[[nodiscard]] float metric_in(std::span<const float> of_head, int metric);

/// The dtype of one step's map: fp16, unless a key map could overflow it.
[[nodiscard]] DType step_map_dtype(std::string_view name, int64_t keys);

/// A step's key map is stored times this, so that uniform attention is 1.
[[nodiscard]] float stored_factor(std::string_view name, int64_t keys);

/// How many steps the record's mean maps average, for the head at `index`; 0 if it has none.
[[nodiscard]] int mean_steps_of(const Record& record, int64_t index);

/// The place of a head in `dense_map`, if it is there and was not scaled down.
[[nodiscard]] std::optional<int64_t> full_size_map(const Record& record, int head);

/// The heads in `output`, in its order.
[[nodiscard]] std::vector<int> output_heads(const Record& record);

/// What is wrong with a record's arrays, or nothing if their shapes and dtypes fit it.
[[nodiscard]] std::string find_fault(const Record& record);

}  // namespace headscope::arrays
