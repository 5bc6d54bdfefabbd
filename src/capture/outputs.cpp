#include "capture/outputs.h"

#include <cmath>

#include "core/fail.h"
#include "core/numbers.h"
#include "store/arrays.h"
#include "store/columns.h"

namespace headscope {

void store_output_norms(const Request& request, int64_t batch, Record& record) {
  if (!request.output_norms) return;
  const Tensor& wholes = *request.output_norms;
  if (wholes.shape() != Shape{std::ssize(request.rows), request.call.heads}) {
    fail("the outputs' norms do not match their request");
  }
  const std::span<const float> of_row = wholes.values<const float>({batch});
  const Tensor norms(DType::kFloat32, {std::ssize(record.heads)});
  std::ranges::transform(record.heads, norms.values<float>().begin(), [&](int head) {
    const float whole = of_row[head - request.call.first_head];
    return std::isfinite(whole) ? whole / std::sqrt(static_cast<float>(record.queries)) : kNaN;
  });
  record.arrays[columns::values_array(columns::kOutputNorm)] =
      std::make_shared<StoredTensor>(norms);
}

void store_outputs(const Request& request, int64_t batch, BulkStore& store, Record& record) {
  if (!request.outputs || request.output_heads.empty()) return;
  const Tensor& outputs = *request.outputs;
  const int64_t count = std::ssize(request.output_heads);
  const Shape expected = {std::ssize(request.rows), count, record.queries, request.call.value_size};
  if (outputs.shape() != expected) fail("the outputs do not match their request");
  const Tensor heads(DType::kInt32, {count});
  std::ranges::copy(request.call.numbers_of(request.output_heads), heads.values<int32_t>().begin());
  record.arrays[arrays::kOutput] = store.store(outputs[batch].clone());
  record.arrays[arrays::kOutputHeads] = std::make_shared<StoredTensor>(heads);
}

}  // namespace headscope
