#include "cases.h"

#include <fstream>
#include <map>

#include "core/convert.h"
#include "core/numbers.h"
#include "store/run_format.h"
#include "support.h"

namespace headscope::testing {
namespace {

const std::vector<DType> kFloatTypes = {DType::kFloat32, DType::kFloat16, DType::kBFloat16,
                                        DType::kFloat64};

template <typename T>
void read(const Json& json, const char* key, T& value) {
  if (json.contains(key)) json.at(key).get_to(value);
}

template <typename T>
void read(const Json& json, const char* key, std::optional<T>& value) {
  if (json.contains(key)) value = json.at(key).get<T>();
}

Case parse_case(const Json& json) {
  Case spec;
  read(json, "name", spec.name);
  read(json, "batch", spec.batch);
  read(json, "heads", spec.heads);
  read(json, "kv_heads", spec.kv_heads);
  read(json, "queries", spec.queries);
  read(json, "keys", spec.keys);
  read(json, "dim", spec.dim);
  read(json, "value_dim", spec.value_dim);
  read(json, "memory", spec.memory);
  read(json, "mask", spec.mask);
  read(json, "mask_axes", spec.mask_axes);
  read(json, "scale", spec.scale);
  read(json, "causal", spec.causal);
  read(json, "query_offset", spec.query_offset);
  read(json, "sample", spec.options.sample);
  for (const DType dtype : kFloatTypes) {
    if (name_of(dtype) == json.value("dtype", "")) spec.dtype = dtype;
  }
  if (json.contains("grid")) spec.options.layout = run_format::layout_from_json(json);
  spec.options.heads = IndexList(json.value("only_heads", "all"), "head");
  for (const auto& [name, keys] : json.value("probes", std::map<std::string, std::string>())) {
    spec.options.probes[name] = IndexList(keys, "key");
  }
  return spec;
}

float lowest_finite(DType dtype) {
  if (dtype == DType::kFloat16) return -65504.0F;
  return dtype == DType::kBFloat16 ? -0x1.FEp127F : std::numeric_limits<float>::lowest();
}

/// Runs of 80 keys that are kept, weighted or masked, in turn. Each `kind` of row is distinct.
float patterned_bias(int64_t kind, int64_t key) {
  const int64_t run = (key / 80 + kind) % 3;
  if (run == 0) return 0;
  return run == 1 ? -static_cast<float>(kind + key % 5) / 8 : -kInfinity;
}

/// The masks that leave whole tiles kept or masked.
std::optional<float> tiled_bias(std::string_view kind, int64_t query, int64_t key) {
  if (kind == "padded_right") return key < 70 ? 0 : -10000;
  if (kind == "padded_left") return key < 270 ? -10000 : 0;
  if (kind == "window") return std::abs(key - query) <= 90 ? 0 : -kInfinity;
  if (kind == "three_rows") return patterned_bias(query % 3, key);
  if (kind == "many_rows") return patterned_bias(query / 9, key);
  return std::nullopt;
}

/// `noise` is normal, and `rows` the length of the mask's query axis.
float mask_value(const Case& spec, int64_t query, int64_t rows, int64_t key, float noise) {
  const bool special_row = query == 0 || query == rows / 2 || query == rows - 1;
  if (spec.mask == "bool") return noise > -0.5F ? 1 : 0;
  if (spec.mask == "dead_queries") return special_row ? -kInfinity : noise;
  if (spec.mask == "all_dead") return -kInfinity;
  if (spec.mask == "first_keys_masked") return key < 260 ? -kInfinity : noise;
  if (spec.mask == "lowest_keys") return key < 130 || noise > 1 ? lowest_finite(spec.dtype) : 0;
  if (spec.mask == "lowest_rows") return special_row ? lowest_finite(spec.dtype) : noise;
  if (spec.mask == "large_constant") return -10000;
  return tiled_bias(spec.mask, query, key).value_or(noise);
}

}  // namespace

std::vector<Case> load_cases() {
  std::ifstream file(HEADSCOPE_SOURCE_DIR "/tests/cases.json");
  std::vector<Case> cases;
  for (const Json& json : Json::parse(file)) {
    cases.push_back(parse_case(json));
  }
  return cases;
}

Case random_case(std::mt19937& random) {
  const auto between = [&](int64_t low, int64_t high) {
    return low + static_cast<int64_t>(random() % (high - low + 1));
  };
  const auto sometimes = [&] { return between(0, 2) == 0; };
  const auto one_of = [&](const std::vector<std::string>& choices) {
    return choices[random() % choices.size()];
  };
  Case spec;
  spec.batch = between(1, 2);
  spec.heads = between(1, 3);
  spec.dim = sometimes() ? between(1, kMaxHeadSize) : between(1, 24);
  spec.value_dim = between(1, 40);
  spec.dtype = kFloatTypes[random() % kFloatTypes.size()];
  spec.memory = one_of({"plain", "heads_first", "every_other"});
  spec.mask = one_of({"", "", "bool", "additive", "dead_queries", "lowest_rows"});
  spec.mask_axes = one_of({"k", "qk", "bk", "bhqk"});
  spec.causal = between(0, 5) == 0;
  if (sometimes()) spec.options.sample = between(1, 60);
  if (sometimes()) {
    spec.queries = between(1, 200);
    spec.keys = between(1, 400);
    return spec;
  }
  const TokenLayout layout{between(1, 5), between(1, 7), between(1, 11), between(0, 3),
                           between(0, 9)};
  spec.options.layout = layout;
  if (sometimes()) {
    spec.queries = between(1, layout.tokens());
    spec.query_offset = between(0, layout.tokens() - spec.queries);
  }
  return spec;
}

Problem::Problem(Case spec, unsigned seed) : spec_(std::move(spec)), random_(seed) {
  if (spec_.keys == 0) spec_.keys = spec_.options.layout->tokens();
  if (spec_.queries == 0) spec_.queries = spec_.keys;
  if (spec_.kv_heads == 0) spec_.kv_heads = spec_.heads;
  if (spec_.value_dim == 0) spec_.value_dim = spec_.dim;
  input_.q = make_operand(spec_.queries, spec_.heads, spec_.dim);
  input_.k = make_operand(spec_.keys, spec_.kv_heads, spec_.dim);
  input_.v = make_operand(spec_.keys, spec_.kv_heads, spec_.value_dim);
  if (!spec_.mask.empty()) input_.mask = make_mask();
  input_.scale = spec_.scale;
  input_.causal = spec_.causal;
  input_.query_offset = spec_.query_offset;
}

TensorView Problem::make_operand(int64_t tokens, int64_t heads, int64_t dim) {
  const int64_t step = spec_.memory == "every_other" ? 2 : 1;
  const Shape shape = {spec_.batch, tokens, heads, dim * step};
  TensorView view = memory_.emplace_back(random_normal(shape, random_, spec_.dtype)).view();
  view.shape[3] = dim;
  view.strides[3] = step;
  if (spec_.memory == "heads_first") view.strides = {tokens * heads * dim, dim, tokens * dim, 1};
  return view;
}

TensorView Problem::make_mask() {
  const auto extent = [&](char axis, int64_t full) {
    return contains(spec_.mask_axes, axis) ? full : 1;
  };
  const Shape shape = {extent('b', spec_.batch), extent('h', spec_.heads),
                       extent('q', spec_.queries), extent('k', spec_.keys)};
  const Tensor noise = random_normal(shape, random_);
  const std::span<float> values = noise.values<float>();
  for (int64_t i = 0; i < noise.size(); ++i) {
    values[i] = mask_value(spec_, i / shape[3] % shape[2], shape[2], i % shape[3], values[i]);
  }
  if (spec_.mask != "bool") return memory_.emplace_back(convert(noise, spec_.dtype)).view();
  const Tensor& keeps = memory_.emplace_back(DType::kBool, shape);
  std::copy(values.begin(), values.end(), keeps.values<bool>().begin());
  return keeps.view();
}

}  // namespace headscope::testing
