#include "store/arrays.h"

#include <algorithm>

#include "core/numbers.h"
#include "core/text.h"
#include "headscope/metrics.h"

namespace headscope::arrays {
namespace {

constexpr int64_t kLargestFloat16 = 65504;

bool fits(const Record& record, std::string_view name, const StoredTensor& array) {
  const Shape& shape = array.shape();
  const int64_t heads = std::ssize(record.heads);
  const int64_t kept = std::ssize(record.qk_heads);
  const int64_t first = shape.empty() ? 0 : shape.front();
  const int64_t last = shape.empty() ? 0 : shape.back();
  const auto is_floats = [&](const Shape& expected) {
    return is_floating(array.dtype()) && shape == expected && element_count(shape) > 0;
  };

  if (name == kMetrics || name == kErrors) {
    // Later releases may append metrics.
    return array.dtype() == DType::kFloat32 && last >= kMetricCount && is_floats({heads, last});
  }
  if (name == kQ) return is_floats({kept, record.queries, last});
  if (name == kK) return is_floats({kept, record.keys, last});
  if (name == kV) return is_floats({std::ssize(record.v_heads), record.keys, last});
  if (name == kMaskRows) return is_floats({first, record.keys});
  if (name == kMaskIndex) {
    return array.dtype() == DType::kInt32 && shape == Shape{first == 1 ? 1 : kept, record.queries};
  }
  if (name == kDenseMap) return shape.size() == 3 && is_floats(shape);
  if (name == kDenseHeads) {
    const StoredTensor* maps = record.find(kDenseMap);
    return array.dtype() == DType::kInt32 && maps != nullptr && !maps->shape().empty() &&
           shape == Shape{maps->shape().front()};
  }
  if (name == kHeadMeanSteps) return array.dtype() == DType::kInt32 && shape == Shape{heads};
  if (remove_prefix(name, kMeanPrefix) && record.mean_steps < 1) return false;
  if (name == kKeyMap) return is_floats({heads, record.keys});
  if (name == kQueryMap || name.starts_with(kProbePrefix)) {
    return is_floats({heads, record.queries});
  }
  return true;  // An array of a later release: kept, and not looked into.
}

}  // namespace

DType step_map_dtype(std::string_view name, int64_t keys) {
  return name == kKeyMap && keys > kLargestFloat16 ? DType::kFloat32 : DType::kFloat16;
}

float stored_factor(std::string_view name, int64_t keys) {
  return name == kKeyMap ? static_cast<float>(keys) : 1.0F;
}

int mean_steps_of(const Record& record, int64_t index) {
  const StoredTensor* steps = record.find(kHeadMeanSteps);
  return steps == nullptr ? record.mean_steps : steps->load().values<const int32_t>()[index];
}

std::optional<int64_t> full_size_map(const Record& record, int head) {
  const StoredTensor* maps = record.find(kDenseMap);
  if (maps == nullptr || maps->shape()[1] != record.queries || maps->shape()[2] != record.keys) {
    return std::nullopt;
  }
  const Tensor heads = record.find(kDenseHeads)->load();
  return index_of(heads.values<const int32_t>(), head);
}

std::string find_fault(const Record& record) {
  for (const auto& [name, array] : record.arrays) {
    if (!fits(record, name, *array)) return "array '" + excerpt(name) + "' has the wrong shape";
  }
  const auto has = [&](const char* name) { return record.find(name) != nullptr; };
  const bool keeps = !record.qk_heads.empty();
  const bool whole = has(kMetrics) && has(kQ) == keeps && has(kK) == keeps &&
                     has(kV) == !record.v_heads.empty() && has(kMaskRows) == has(kMaskIndex) &&
                     has(kDenseMap) == has(kDenseHeads);
  return whole ? "" : "an array is missing";
}

}  // namespace headscope::arrays
