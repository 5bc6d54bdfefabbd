#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "headscope/run.h"

/// The names and encodings of a record's arrays.
namespace headscope::arrays {

inline constexpr const char* kMetrics = "metrics";
inline constexpr const char* kErrors = "errors";
inline constexpr const char* kKeyMap = "key_map";
inline constexpr const char* kQueryMap = "query_map";
inline constexpr const char* kProbePrefix = "probe.";
inline constexpr const char* kMeanPrefix = "mean.";
inline constexpr const char* kQ = "q";
inline constexpr const char* kK = "k";
inline constexpr const char* kV = "v";
inline constexpr const char* kMaskRows = "mask_rows";
inline constexpr const char* kMaskIndex = "mask_index";

/// The dtype of one step's map: fp16, unless a key map could overflow it.
[[nodiscard]] DType step_map_dtype(std::string_view name, int64_t keys);

/// A step's key map is stored times this, so that uniform attention is 1.
[[nodiscard]] float stored_factor(std::string_view name, int64_t keys);

/// What is wrong with a record's arrays, or nothing if their shapes and dtypes fit it.
[[nodiscard]] std::string find_fault(const Record& record);

}  // namespace headscope::arrays
