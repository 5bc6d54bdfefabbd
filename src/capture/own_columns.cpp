#include "capture/own_columns.h"

#include <cmath>

#include "core/fail.h"
#include "core/numbers.h"
#include "store/columns.h"

namespace headscope {

OwnColumns::Key OwnColumns::key_of(const CallShape& call) {
  return {call.stream,     call.block, call.first_row, call.batch,
          call.first_head, call.heads, call.is_nag};
}

void OwnColumns::count(const std::string& name) {
  if (names_.contains(name)) return;
  columns::check_count(names_.size() + 1);
  names_.insert(name);
}

void OwnColumns::begin_forward(const Stage& stage) {
  waiting_.clear();
  for (const auto& [stream, sides] : stage.segments) {
    for (const Segment& segment : sides.keys) {
      if (segment.name != kGridSegment) count(columns::of_segment(segment.name));
    }
  }
}

bool OwnColumns::add(const CallShape& call, const std::string& name, const Tensor& values) {
  columns::check_own_name(name);
  const Shape expected = {call.batch, call.heads};
  if (values.shape() != expected) {
    fail("the column '{}' has the shape {}; give one number for each batch row and head, {}", name,
         format_shape(values.shape()), format_shape(expected));
  }
  if (values.dtype() != DType::kFloat32) fail("the column '{}' must be float32", name);
  count(name);
  const Tensor copy = values.clone();
  bool had_infinity = false;
  for (float& value : copy.values<float>()) {
    if (!std::isinf(value)) continue;
    value = kNaN;
    had_infinity = true;
  }
  waiting_[key_of(call)][name] = copy;
  return had_infinity;
}

std::map<std::string, Tensor> OwnColumns::take(const CallShape& call) {
  auto entry = waiting_.extract(key_of(call));
  if (entry.empty()) return {};
  return std::move(entry.mapped());
}

void store_own_columns(const Request& request, int64_t batch, Record& record) {
  for (const auto& [name, of_call] : request.columns) {
    const std::span<const float> of_row = of_call.values<const float>({request.first_row + batch});
    const Tensor values(DType::kFloat32, {std::ssize(record.heads)});
    for (size_t i = 0; i < record.heads.size(); ++i) {
      values.values<float>()[i] = of_row[record.heads[i] - request.call.first_head];
    }
    record.arrays[columns::values_array(name)] = std::make_shared<StoredTensor>(values);
  }
}

}  // namespace headscope
