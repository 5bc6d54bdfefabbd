#include <cmath>
#include <limits>

#include "core/fail.h"
#include "core/numbers.h"
#include "headscope/attention.h"

namespace headscope {
namespace {

void validate_operand(const TensorView& tensor, std::string_view name) {
  const std::string shape = format_shape(tensor.shape);
  if (tensor.rank() != 4 || tensor.strides.size() != 4) {
    fail("{} has shape {}; it must be [batch, tokens, heads, dim]", name, shape);
  }
  if (!is_floating(tensor.dtype)) {
    fail("{} has dtype {}; convert it to float32, float16 or bfloat16", name,
         name_of(tensor.dtype));
  }
  for (const int64_t extent : tensor.shape) {
    if (extent < 1) fail("{} has shape {}, which is empty", name, shape);
    if (extent > std::numeric_limits<int32_t>::max()) {
      fail("{} has shape {}; no axis may pass 2^31", name, shape);
    }
  }
  if (tensor.shape[3] > kMaxHeadSize) {
    fail("{} has head size {}, over the limit of {}; check the number of heads", name,
         tensor.shape[3], kMaxHeadSize);
  }
}

void validate_mask(const AttentionInput& input) {
  const TensorView& mask = *input.mask;
  if (mask.dtype != DType::kBool && !is_floating(mask.dtype)) {
    fail("mask has dtype {}; make it bool (true keeps) or a float that is added to the scores",
         name_of(mask.dtype));
  }
  Shape full = {input.batch(), input.heads(), input.queries(), input.keys()};
  if (!input.mask_row_of_query.empty()) {
    full[2] = mask.rank() >= 2 ? mask.shape[mask.rank() - 2] : 1;
    const auto names_a_row = [&](int32_t row) { return row >= 0 && row < full[2]; };
    const std::span<const int32_t> rows = input.mask_row_of_query;
    if (std::ssize(rows) != input.queries() ||
        !std::all_of(rows.begin(), rows.end(), names_a_row)) {
      fail("mask_row_of_query must name one of the mask's {} rows for each of {} queries", full[2],
           input.queries());
    }
  }
  bool fits = mask.rank() <= 4;
  for (int axis = 0; fits && axis < mask.rank(); ++axis) {
    fits = mask.shape[axis] == 1 || mask.shape[axis] == full[4 - mask.rank() + axis];
  }
  if (!fits) {
    fail("mask has shape {}, which does not broadcast to [batch, heads, queries, keys] = {}",
         format_shape(mask.shape), format_shape(full));
  }
}

void validate_bias(const AttentionInput& input, const BiasTerm& term) {
  const auto has_floats = [](const Tensor& vector, int64_t count) {
    return vector.dtype() == DType::kFloat32 && vector.shape() == Shape{count};
  };
  if (!has_floats(term.queries, input.queries()) || !has_floats(term.keys, input.keys())) {
    fail("a bias term needs a float32 for each of {} queries and {} keys", input.queries(),
         input.keys());
  }
  const auto is_head = [&](int head) { return head >= 0 && head < input.heads(); };
  if (term.row < 0 || term.row >= input.batch() || !std::ranges::all_of(term.heads, is_head)) {
    fail("a bias term names a row or head that the call lacks");
  }
}

}  // namespace

int AttentionInput::key_head(int head) const {
  return head / static_cast<int>(q.shape[2] / k.shape[2]);
}

double AttentionInput::effective_scale() const {
  return scale.value_or(1.0 / std::sqrt(static_cast<double>(head_size())));
}

std::optional<TensorView> AttentionInput::broadcast_mask() const {
  if (!mask) return std::nullopt;
  TensorView full{mask->data, mask->dtype, {batch(), heads(), queries(), keys()}, {0, 0, 0, 0}};
  for (int axis = 0; axis < mask->rank(); ++axis) {
    if (mask->shape[axis] > 1) full.strides[4 - mask->rank() + axis] = mask->strides[axis];
  }
  return full;
}

void AttentionInput::validate() const {
  validate_operand(q, "q");
  validate_operand(k, "k");
  if (k.shape[0] != q.shape[0] || k.shape[3] != q.shape[3] || q.shape[2] % k.shape[2] != 0) {
    fail(
        "q {} and k {} must agree in batch, heads and dim; the order is [batch, tokens, heads, "
        "dim]",
        format_shape(q.shape), format_shape(k.shape));
  }
  if (v) {
    validate_operand(*v, "v");
    if (!std::equal(k.shape.begin(), k.shape.begin() + 3, v->shape.begin())) {
      fail("k {} and v {} must agree in batch, tokens and heads", format_shape(k.shape),
           format_shape(v->shape));
    }
  }
  if (mask) validate_mask(*this);
  for (const BiasTerm& term : bias) {
    validate_bias(*this, term);
  }
  if (scale && !std::isfinite(*scale)) fail("the scale must be a finite number, not {}", *scale);
  if (query_offset && (*query_offset < 0 || *query_offset > keys() - queries())) {
    fail("{} queries at offset {} do not lie within the {} tokens of k", queries(), *query_offset,
         keys());
  }
}

TensorView split_heads(const TensorView& tensor, std::optional<int64_t> num_heads,
                       std::string_view name) {
  const std::string shape = format_shape(tensor.shape);
  if (tensor.rank() == 4) {
    if (num_heads && *num_heads != tensor.shape[2]) {
      fail(
          "{} has shape {}, so {} heads, but num_heads={}; the order is [batch, tokens, heads, "
          "dim]",
          name, shape, tensor.shape[2], *num_heads);
    }
    return tensor;
  }
  if (tensor.rank() != 3) {
    fail("{} has shape {}; it must be [batch, tokens, heads, dim] or [batch, tokens, heads * dim]",
         name, shape);
  }
  if (!num_heads) {
    fail("{} has shape {}, with its heads side by side; give num_heads=N", name, shape);
  }
  const int64_t width = tensor.shape[2];
  if (*num_heads < 1 || width % *num_heads != 0) {
    fail("{} is {} wide, which does not split into num_heads={} equal heads", name, width,
         *num_heads);
  }
  TensorView split = tensor;
  split.shape = {tensor.shape[0], tensor.shape[1], *num_heads, width / *num_heads};
  split.strides.insert(split.strides.begin() + 2, tensor.strides[2] * split.shape[3]);
  return split;
}

}  // namespace headscope
