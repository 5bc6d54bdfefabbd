#include "capture/file_limits.h"

#include "core/fail.h"
#include "store/arrays.h"
#include "store/columns.h"
#include "store/json.h"
#include "store/limits.h"

namespace headscope {

void check_description(const std::string& info) {
  if (quoted_size(info) <= limits::kDescriptionBytes) return;
  fail("the note, the probes and the model's configuration take {}, and a run has room for {}",
       format_size(quoted_size(info)), format_size(limits::kDescriptionBytes));
}

void check_grids(const Stage& stage) {
  for (const std::optional<TokenLayout>& layout : {stage.video, stage.audio}) {
    if (!layout) continue;
    layout->validate();
    if (layout->tokens() <= limits::kTokens) continue;
    fail("the grid {} has {} tokens, over the limit of {}; give it in latent units, not pixels",
         layout->describe(), layout->tokens(), limits::kTokens);
  }
}

void TensorCount::add(const Request& request) {
  const CallShape& call = request.call;
  if (std::max(call.queries, call.keys) > limits::kTokens) {
    fail("block {} has {} x {} tokens, over a run's limit of {}; leave it out with blocks=",
         call.block, call.queries, call.keys, limits::kTokens);
  }
  std::vector<Kind> fresh;
  const auto note = [&](Kind kind) {
    if (!kinds_.contains(kind)) fresh.push_back(std::move(kind));
  };
  const int64_t heads = std::ssize(request.options.heads.below(call.heads));
  if (request.needs_maps) {
    note({arrays::kKeyMap, heads, call.keys, 0});
    note({arrays::kQueryMap, heads, call.queries, 0});
  }
  for (const auto& [name, keys] : request.options.probes) {
    note({arrays::kProbePrefix + name, heads, call.queries, 0});
  }
  for (const auto& [name, values] : request.columns) {
    note({columns::values_array(name), heads, 0, 0});
  }
  if (const int64_t kept = std::ssize(request.qk_heads); kept > 0) {
    note({arrays::kQ, kept, call.queries, call.head_size});
    note({arrays::kK, kept, call.keys, call.head_size});
  }
  if (const int64_t kept = std::ssize(request.v_heads); kept > 0) {
    note({arrays::kV, kept, call.keys, call.value_size});
  }
  if (const int64_t kept = std::ssize(request.output_heads); kept > 0) {
    note({arrays::kOutput, kept, call.queries, call.value_size});
  }
  // Each has its owners, and both have checksums. The rest is room for metrics and masks.
  constexpr int64_t kMostKinds = limits::kTensors / 4 - 1000;
  if (std::ssize(kinds_) + std::ssize(fresh) > kMostKinds) {
    fail(
        "a run has room for {} sizes and kinds of maps and kept tensors, and this call needs more; "
        "capture fewer steps or probes, or set maps='none'",
        kMostKinds);
  }
  kinds_.insert(fresh.begin(), fresh.end());
}

}  // namespace headscope
