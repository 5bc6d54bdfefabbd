#include "store/arrays.h"

#include <algorithm>

#include "core/numbers.h"
#include "core/text.h"
#include "store/columns.h"

namespace headscope::arrays {
namespace {

constexpr int64_t kLargestFloat16 = 65504;

/// Every run has these. Later releases may append more.
constexpr int64_t kFirstMetrics = 15;

bool indices_fit(const Record& record, std::string_view name, const Shape& shape) {
  if (name == kMaskIndex) {
    return shape == Shape{1, record.queries} ||
           shape == Shape{std::ssize(record.qk_heads), record.queries};
  }
  if (name == kHeadMeanSteps) return shape == Shape{std::ssize(record.heads)};
  const StoredTensor* maps = record.find(name == kOutputHeads ? kOutput : kDenseMap);
  return maps != nullptr && !maps->shape().empty() && shape == Shape{maps->shape().front()};
}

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
    return array.dtype() == DType::kFloat32 && last >= kFirstMetrics && is_floats({heads, last});
  }
  if (columns::is_array(name)) return array.dtype() == DType::kFloat32 && is_floats({heads});
  if (name == kQ) return is_floats({kept, record.queries, last});
  if (name == kK) return is_floats({kept, record.keys, last});
  if (name == kV) return is_floats({std::ssize(record.v_heads), record.keys, last});
  if (name == kOutput) return is_floats({first, record.queries, last});
  if (name == kMaskRows) return is_floats({first, record.keys});
  if (name == kDenseMap) return shape.size() == 3 && is_floats(shape);
  if (name == kMaskIndex || name == kDenseHeads || name == kOutputHeads || name == kHeadMeanSteps) {
    return array.dtype() == DType::kInt32 && indices_fit(record, name, shape);
  }
  if (remove_prefix(name, kMeanPrefix) && record.mean_steps < 1) return false;
  if (name == kKeyMap) return is_floats({heads, record.keys});
  if (name == kQueryMap || name.starts_with(kProbePrefix)) {
    return is_floats({heads, record.queries});
  }
  return true;  // An array of a later release: kept, and not looked into.
}

}  // namespace

float metric_in(std::span<const float> of_head, int metric) {
  return metric < std::ssize(of_head) ? of_head[metric] : kNaN;
}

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

std::vector<int> output_heads(const Record& record) {
  const StoredTensor* stored = record.find(kOutputHeads);
  if (stored == nullptr) return {};
  const Tensor heads = stored->load();
  const std::span<const int32_t> numbers = heads.values<const int32_t>();
  return {numbers.begin(), numbers.end()};
}

std::string find_fault(const Record& record) {
  for (const auto& [name, array] : record.arrays) {
    if (!fits(record, name, *array)) return "array '" + excerpt(name) + "' has the wrong shape";
  }
  const auto has = [&](const char* name) { return record.find(name) != nullptr; };
  const bool keeps = !record.qk_heads.empty();
  const bool whole = has(kMetrics) && has(kQ) == keeps && has(kK) == keeps &&
                     has(kV) == !record.v_heads.empty() && has(kMaskRows) == has(kMaskIndex) &&
                     has(kDenseMap) == has(kDenseHeads) && has(kOutput) == has(kOutputHeads);
  return whole ? "" : "an array is missing";
}

}  // namespace headscope::arrays
