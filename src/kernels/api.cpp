// The public kernel functions: each checks its input and hands it to an engine.
#include <algorithm>

#include "core/fail.h"
#include "core/numbers.h"
#include "headscope/profile.h"
#include "headscope/selectors.h"
#include "kernels/cpu/job.h"
#include "kernels/cuda/job.h"
#include "kernels/reference/reference.h"

namespace headscope {
namespace {

void validate_with_values(const AttentionInput& input) {
  input.validate();
  if (!input.v) fail("the attention output needs v");
}

Tensor allocate_output(const AttentionInput& input) {
  return {input.q.dtype, {input.batch(), input.queries(), input.heads(), input.value_size()}};
}

}  // namespace

Tensor attention(const AttentionInput& input, const Execution& execution, Engine engine) {
  validate_with_values(input);
  if (engine == Engine::kReference) return reference::attention(input, execution.progress);
  if (engine == Engine::kCuda) return cuda::run_from_host({&input, 1}, {}, true).output;
  Tensor output = allocate_output(input);
  cpu::run({.input = input,
            .heads = all_indices(input.heads()),
            .queries = all_indices(input.queries()),
            .output = &output},
           execution);
  return output;
}

Tensor attention_weights(const AttentionInput& input, int head, std::span<const int> queries,
                         std::span<const int> keys, const Execution& execution) {
  input.validate();
  validate_indices({&head, 1}, input.heads(), "head");
  validate_indices(queries, input.queries(), "query");
  validate_indices(keys, input.keys(), "key");
  Tensor weights(DType::kFloat32, {input.batch(), std::ssize(queries), std::ssize(keys)});
  cpu::run({.input = input,
            .heads = {&head, 1},
            .queries = queries,
            .weights = &weights,
            .weight_keys = keys},
           execution);
  return weights;
}

Profile profile(const AttentionInput& input, const ProfileOptions& options,
                const Execution& execution, Engine engine) {
  return profile(std::span(&input, 1), options, execution, engine);
}

Profile profile(std::span<const AttentionInput> slices, const ProfileOptions& options,
                const Execution& execution, Engine engine) {
  if (engine == Engine::kCuda) return cuda::run_from_host(slices, options, false).profile;
  const ProfilePlan plan = make_plan(slices, options);
  if (engine == Engine::kReference) return reference::profile(slices, plan, execution.progress);
  RowStatistics statistics(plan);
  for (const AttentionInput& slice : slices) {
    const SliceRows rows = rows_in_slice(plan, slice);
    cpu::run({.input = slice,
              .heads = plan.heads,
              .queries = rows.queries,
              .plan = &plan,
              .statistics = &statistics,
              .first_row = rows.first_row},
             execution);
  }
  return summarize(plan, statistics, execution.threads);
}

AttentionWithProfile attention_with_profile(const AttentionInput& input,
                                            const ProfileOptions& options,
                                            const Execution& execution, Engine engine) {
  validate_with_values(input);
  if (engine == Engine::kCuda) return cuda::run_from_host({&input, 1}, options, true);
  const ProfilePlan plan = make_plan({&input, 1}, options);
  if (engine == Engine::kReference || plan.lists_rows()) {
    return {attention(input, execution, engine), profile(input, options, execution, engine)};
  }

  Tensor output = allocate_output(input);
  RowStatistics statistics(plan);
  const std::vector<int> queries = all_indices(input.queries());
  cpu::run({.input = input,
            .heads = plan.heads,
            .queries = queries,
            .output = &output,
            .plan = &plan,
            .statistics = &statistics},
           execution);

  std::vector<int> other_heads = all_indices(input.heads());
  std::erase_if(other_heads, [&](int head) { return contains(plan.heads, head); });
  cpu::run({.input = input, .heads = other_heads, .queries = queries, .output = &output},
           execution);
  return {output, summarize(plan, statistics, execution.threads)};
}

}  // namespace headscope
