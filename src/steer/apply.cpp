// A plan on CPU tensors. python/headscope/_steer/apply.py does the same on a host's tensors.
#include <algorithm>
#include <cmath>

#include "core/convert.h"
#include "core/fail.h"
#include "core/mask_rows.h"
#include "core/numbers.h"
#include "headscope/selectors.h"
#include "kernels/cpu/job.h"
#include "steer/resample.h"

namespace headscope {
namespace {

TensorView as_one_head(const Tensor& tokens) {
  return TensorView::contiguous(tokens.data(), tokens.dtype(),
                                {1, tokens.shape()[0], 1, tokens.shape()[1]});
}

double gate_at(const Action& action, int64_t query) {
  return action.gate ? action.gate->values<const float>()[query] : 1;
}

void multiply(std::span<float> values, double factor) {
  for (float& value : values) {
    value *= static_cast<float>(factor);
  }
}

double cosine(std::span<const float> a, std::span<const float> b) {
  const auto dot = [](std::span<const float> x, std::span<const float> y) {
    return std::inner_product(x.begin(), x.end(), y.begin(), 0.0);
  };
  return dot(a, b) / std::max(std::sqrt(dot(a, a) * dot(b, b)), 1e-16);
}

/// One head of one batch row, in fp32.
class SteeredHead {
 public:
  SteeredHead(const AttentionInput& input, int64_t row, int head,
              std::optional<SparseOptions> sparse, const Execution& execution)
      : input_(input),
        row_(row),
        head_(head),
        sparse_(sparse),
        execution_(execution),
        q_(load_head(input.q, row, head)),
        k_(load_head(input.k, row, input.key_head(head))),
        v_(load_head(input.v.value(), row, input.key_head(head))),
        sharpness_(input.queries(), 1) {}

  void apply(const Action& action) {
    const int64_t index = index_of(action.heads, head_).value();
    switch (action.kind) {
      case ActionKind::kScaleQueries: return sharpen(action);
      case ActionKind::kTransfer: return transfer(action, index);
      case ActionKind::kFreeze: return blend(action, frozen(action, index));
      case ActionKind::kSkip: return blend(action, own_values());
      case ActionKind::kPatch: return blend(action, patch_of(action, index));
      case ActionKind::kScaleOutput: return scale_output(action);
      case ActionKind::kDropModule: return;
    }
  }

  /// [queries, dim]. The plain attention is computed only if an action reads it.
  const Tensor& output() {
    if (!output_) output_ = attend_softly(sharpened(q_), k_, v_, soft_, sparse_);
    return *output_;
  }

 private:
  void sharpen(const Action& action) {
    if (action.is_soft()) return soft_.push_back(action);
    for (int64_t query = 0; query < input_.queries(); ++query) {
      sharpness_[query] *= std::lerp(1.0, action.amount, gate_at(action, query));
    }
  }

  void scale_output(const Action& action) {
    if (action.amount == 0 && !action.gate) {
      output_ = Tensor::full({input_.queries(), input_.value_size()}, 0);
    }
    for (int64_t query = 0; query < input_.queries(); ++query) {
      multiply(output().values<float>({query}),
               std::lerp(1.0, action.amount, gate_at(action, query)));
    }
  }

  [[nodiscard]] Tensor sharpened(const Tensor& q) const {
    Tensor scaled = q.clone();
    for (int64_t query = 0; query < input_.queries(); ++query) {
      multiply(scaled.values<float>({query}), sharpness_[query]);
    }
    return scaled;
  }

  /// Mixes the results with and without each of those scalings of q, by its gate.
  [[nodiscard]] Tensor attend_softly(const Tensor& q, const Tensor& k, const Tensor& v,
                                     std::span<const Action> soft,
                                     const std::optional<SparseOptions>& sparse = {}) const {
    if (soft.empty()) return attend(q, k, v, {}, sparse);
    Tensor mixed = attend_softly(q, k, v, soft.subspan(1), sparse);
    const Tensor sharp = convert(q, DType::kFloat32, static_cast<float>(soft.front().amount));
    mix(mixed, attend_softly(sharp, k, v, soft.subspan(1)), soft.front(), 1);
    return mixed;
  }

  static void mix(const Tensor& own, const Tensor& target, const Action& action, double amount) {
    for (int64_t query = 0; query < own.shape()[0]; ++query) {
      const auto weight = static_cast<float>(amount * gate_at(action, query));
      const std::span<float> line = own.values<float>({query});
      std::ranges::transform(
          line, target.values<const float>({query}), line.begin(),
          [weight](float from, float to) { return std::lerp(from, to, weight); });
    }
  }

  static Tensor with(const Tensor& live, const std::optional<Borrowed>& borrowed, int64_t index) {
    if (!borrowed) return live;
    Tensor values = convert(borrowed->values[index], DType::kFloat32);
    if (!borrowed->first) return values;
    Tensor mixed = live.clone();
    std::ranges::copy(values.values<const float>(),
                      mixed.values<float>().begin() + *borrowed->first * live.shape()[1]);
    return mixed;
  }

  void transfer(Action action, int64_t index) {
    if (action.compared_q) {
      const Tensor theirs = with(q_, action.compared_q, index);
      const Tensor gate(DType::kFloat32, {input_.queries()});
      for (int64_t query = 0; query < input_.queries(); ++query) {
        const bool alike = cosine(q_.values<const float>({query}),
                                  theirs.values<const float>({query})) > action.similarity;
        gate.values<float>()[query] = alike ? static_cast<float>(gate_at(action, query)) : 0;
      }
      action.gate = gate;
    }
    blend(action, attend_softly(sharpened(with(q_, action.q, index)), with(k_, action.k, index),
                                with(v_, action.v, index), soft_));
  }

  [[nodiscard]] Tensor frozen(const Action& action, int64_t index) const {
    const Tensor v = action.keys_to_source ? resample(v_, *action.keys_to_source) : v_;
    const bool resampled = action.keys_to_source || action.queries_to_source;
    std::optional<Tensor> bias;
    if (action.map || (resampled && MaskRows(input_).active())) {
      bias = dense_bias(action, index, v.shape()[0]);
    }
    // With q and k zero, the softmax of a map's logarithm is the map.
    const auto or_zeros = [&](const std::optional<Borrowed>& tokens, int axis) {
      return tokens ? with({}, tokens, index) : Tensor::full({bias.value().shape()[axis], 1}, 0);
    };
    const Tensor result = attend(or_zeros(action.q, 0), or_zeros(action.k, 1), v, bias);
    return action.queries_from_source ? resample(result, *action.queries_from_source) : result;
  }

  /// [source queries, source keys]: the live mask at the nearest tokens, and the log of any map.
  [[nodiscard]] Tensor dense_bias(const Action& action, int64_t index, int64_t keys) const {
    const auto nearest = [](const std::optional<Resampling>& resampling, int64_t token) {
      return resampling ? resampling->index.values<const int32_t>({0})[token] : token;
    };
    const int64_t queries =
        action.queries_to_source ? action.queries_to_source->index.shape()[1] : input_.queries();
    Tensor bias = action.map ? convert((*action.map)[index], DType::kFloat32)
                             : Tensor::full({queries, keys}, 1);
    const MaskRows mask(input_);
    std::vector<float> live(input_.keys());
    for (int64_t query = 0; query < queries; ++query) {
      if (mask.active()) mask.read(row_, head_, nearest(action.queries_to_source, query), 0, live);
      const std::span<float> line = bias.values<float>({query});
      for (int64_t key = 0; key < keys; ++key) {
        line[key] = std::log(line[key]) + live[nearest(action.keys_to_source, key)];
      }
    }
    return bias;
  }

  [[nodiscard]] Tensor patch_of(const Action& action, int64_t index) {
    if (action.output) return convert((*action.output)[index], DType::kFloat32);
    std::vector<double> mean(input_.value_size());
    for (int64_t query = 0; query < input_.queries(); ++query) {
      const double share = action.shares.value().values<const float>()[query];
      std::ranges::transform(mean, output().values<const float>({query}), mean.begin(),
                             [&](double sum, float value) { return sum + share * value; });
    }
    Tensor patch(DType::kFloat32, output().shape());
    for (int64_t query = 0; query < input_.queries(); ++query) {
      std::ranges::transform(mean, patch.values<float>({query}).begin(),
                             [](double value) { return static_cast<float>(value); });
    }
    return patch;
  }

  [[nodiscard]] Tensor own_values() const {
    Tensor values(DType::kFloat32, {input_.queries(), input_.value_size()});
    const int64_t first = input_.query_offset.value_or(input_.keys() - input_.queries());
    if (first < 0) fail("a skip needs self-attention, and this call has more queries than keys");
    std::copy_n(v_.values<const float>({first}).data(), values.size(),
                values.values<float>().data());
    return values;
  }

  void blend(const Action& action, const Tensor& target) {
    if (action.amount == 1 && !action.gate) {
      output_ = target;
      return;
    }
    mix(output(), target, action, action.amount);
  }

  /// With the live mask, unless a bias replaces it.
  [[nodiscard]] Tensor attend(const Tensor& q, const Tensor& k, const Tensor& v,
                              const std::optional<Tensor>& bias = {},
                              const std::optional<SparseOptions>& sparse = {}) const {
    AttentionInput call{as_one_head(q), as_one_head(k), as_one_head(v)};
    call.scale = input_.effective_scale();
    if (bias) {
      call.mask = bias->view();
    } else if (MaskRows(input_).active()) {
      if (const auto mask = input_.broadcast_mask()) call.mask = own_part(*mask);
      call.mask_row_of_query = input_.mask_row_of_query;
      call.bias = narrow_terms(input_.bias, row_, 1, head_);
      call.causal = input_.causal;
      call.query_offset = input_.query_offset;
    }
    Tensor output(DType::kFloat32, {q.shape()[0], v.shape()[1]});
    if (sparse) call.query_offset = input_.query_offset;
    output.copy_from(sparse ? sparse_attention(call, *sparse, execution_).output
                            : attention(call, execution_));
    return output;
  }

  [[nodiscard]] TensorView own_part(const TensorView& mask) const {
    TensorView part = mask.slice(0, row_, row_ + 1).slice(1, head_, head_ + 1);
    if (!input_.mask_row_of_query.empty()) {
      part.shape[2] = std::ranges::max(input_.mask_row_of_query) + 1;
    }
    return part;
  }

  const AttentionInput& input_;
  int64_t row_;
  int head_;
  std::optional<SparseOptions> sparse_;
  const Execution& execution_;
  Tensor q_;
  Tensor k_;
  Tensor v_;
  std::vector<double> sharpness_;
  std::vector<Action> soft_;  ///< The scalings of q that `sharpness_` cannot hold.
  std::optional<Tensor> output_;
};

void apply_to_row(const SteerPlan& plan, const RowWork& work, int64_t row,
                  const AttentionInput& input, const Execution& execution, Tensor& output) {
  std::vector<int> plain;
  for (int head = 0; head < input.heads(); ++head) {
    std::vector<const Action*> actions;
    for (const Action& action : plan.actions) {
      const bool is_own = action.row == row && contains(action.heads, head);
      if (is_own && action.kind != ActionKind::kDropModule) actions.push_back(&action);
    }
    std::optional<SparseOptions> sparse;
    for (const SparseHeads& part : work.sparse) {
      if (contains(part.heads, head)) sparse = part.options;
    }
    if (actions.empty() && !sparse && narrow_terms(input.bias, row, 1, head).empty()) {
      if (contains(work.dense, head)) plain.push_back(head);
      continue;
    }
    SteeredHead steered(input, row, head, sparse, execution);
    for (const Action* action : actions) {
      steered.apply(*action);
    }
    for (int64_t query = 0; query < input.queries(); ++query) {
      store_floats(steered.output().values<const float>({query}), output.dtype(),
                   output.bytes({row, query, head}).data());
    }
  }
  AttentionInput unbiased = input;  // Those heads have no terms, and keep their bits.
  unbiased.bias.clear();
  cpu::run({.input = unbiased,
            .heads = plain,
            .queries = all_indices(input.queries()),
            .output = &output,
            .only_row = row},
           execution);
}

}  // namespace

Tensor apply(const SteerPlan& plan, const AttentionInput& input, const Execution& execution) {
  AttentionInput routed = input;
  routed.bias.insert(routed.bias.end(), plan.routes.begin(), plan.routes.end());
  routed.validate();
  if (!input.v) fail("steering needs v");
  for (const Action& action : plan.actions) {
    validate_indices(action.heads, input.heads(), "head");
    if (action.row >= input.batch()) fail("the plan is for a batch with a row {}", action.row);
  }
  Tensor output = Tensor::zeros(
      input.q.dtype, {input.batch(), input.queries(), input.heads(), input.value_size()});
  for (const RowWork& work : plan.work(input.batch(), input.heads())) {
    for (int64_t row = work.first_row; row < work.first_row + work.rows; ++row) {
      apply_to_row(plan, work, row, routed, execution, output);
    }
  }
  return output;
}

}  // namespace headscope
