#include "capture/footprint.h"

#include <algorithm>

#include "core/numbers.h"
#include "store/arrays.h"

namespace headscope {

Footprint footprint_of(const CallShape& call, const Filter& filter) {
  const HeadChoice choice = filter.choose_heads(call);
  const int64_t heads = std::ssize(choice.profiled);
  const int64_t probes = filter.probes.count_on(call.stream);
  const int64_t single = size_of(DType::kFloat32);

  Footprint bytes;
  constexpr int64_t kIndexBytes = 80;  // Its row in the file, and its arrays' owners and checksums.
  const int64_t output_norm = 1;
  bytes.metrics = heads * (kMetricCount * (filter.sample ? 2 : 1) + output_norm) * single;
  if (heads > 0) bytes.metrics += kIndexBytes;
  bytes.kept = (std::ssize(choice.qk) * (call.queries + call.keys) * call.head_size +
                std::ssize(choice.v) * call.keys * call.value_size +
                std::ssize(choice.output) * call.queries * call.value_size) *
               size_of(call.dtype);
  switch (filter.maps) {
    case MapMode::kMean:
      bytes.mean_maps = heads * (call.keys + (1 + probes) * call.queries) * single;
      break;
    case MapMode::kSteps:
      bytes.step_maps =
          heads * call.keys * size_of(arrays::step_map_dtype(arrays::kKeyMap, call.keys)) +
          heads * (1 + probes) * call.queries * size_of(DType::kFloat16);
      break;
    case MapMode::kNone: bytes.mean_maps = heads * probes * call.queries * single; break;
  }
  return bytes;
}

StageSize size_of_stage(const StageOutline& outline, const StepTracker& now, const Filter& filter) {
  const std::vector<Pass>& passes = now.forward().passes;
  const auto count_wanted = [&](const std::vector<Pass>& some) {
    return std::count_if(some.begin(), some.end(),
                         [&](Pass pass) { return contains(filter.passes, pass); });
  };
  const int64_t parts = count_wanted(passes) + count_wanted(outline.later_passes);

  int64_t steps = 1;
  int64_t keeping_steps = 1;
  if (outline.steps) {
    std::vector<int> wanted = filter.steps.below(*outline.steps);
    std::erase_if(wanted, [&](int step) { return step < now.first_step(); });
    steps = std::ssize(wanted);
    keeping_steps = std::count_if(wanted.begin(), wanted.end(),
                                  [&](int step) { return filter.keep_steps.contains(step); });
  }

  constexpr int64_t kTraceBytes = 450;
  StageSize size;
  size.per_step = kTraceBytes * (std::ssize(passes) + std::ssize(outline.later_passes));
  size.total = size.per_step * outline.steps.value_or(1);
  for (const CallShape& call : outline.calls) {
    const Footprint row = footprint_of(call, filter);
    const int64_t rows = parts * call.batch / std::ssize(passes);
    const int64_t bulk =
        rows * (steps * row.step_maps + keeping_steps * row.kept + (steps > 0 ? row.mean_maps : 0));
    size.bulk += bulk;
    size.total += bulk + rows * steps * row.metrics;
    size.per_step += rows * (row.metrics + row.step_maps + row.kept);
  }
  return size;
}

}  // namespace headscope
