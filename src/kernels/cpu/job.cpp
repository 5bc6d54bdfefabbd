// The cpu engine from the top: it cuts a call into tasks and runs them on threads.
//
// Heads are taken a few at a time, in *waves*. For each wave:
//
// 1. All threads together copy the heads' k and v into the order that the kernels read
//    (packing.cpp).
// 2. The heads' queries are cut into blocks (block.h), and each thread takes one block after
//    another through all keys (block_worker.cpp).
//
// So a single head keeps every core busy, and memory grows with the keys, not with queries x keys.
#include "kernels/cpu/job.h"

#include <algorithm>
#include <deque>
#include <optional>

#include "core/numbers.h"
#include "core/thread_team.h"
#include "kernels/cpu/block_worker.h"

namespace headscope::cpu {
namespace {

constexpr int64_t kMaxBlockQueries = 96;
constexpr int64_t kMaxProbabilityBytes = 3'000'000;
constexpr int64_t kMinBlocksPerHead = 16;
constexpr int64_t kTasksPerThread = 32;
constexpr int64_t kWaveBytesPerThread = 8'000'000;
constexpr double kMultiplyAddsPerThread = 4e6;  // Well above the cost of starting a thread.

/// More panels share each read of k and v; fewer keep their probabilities in cache and leave more
/// tasks. The choice decides how key mass is rounded, so it must not depend on the number of
/// threads.
int64_t panels_per_block(const JobContext& context) {
  const int64_t width = context.kernels.panel_width;
  const int64_t panel_bytes = context.job.input.keys() * width * size_of(DType::kFloat32);
  const int64_t panels = ceil_div(std::ssize(context.job.queries), width);
  const int64_t most = std::min(
      {kMaxBlockQueries / width, kMaxProbabilityBytes / panel_bytes, panels / kMinBlocksPerHead});
  return std::max<int64_t>(most, 1);
}

int useful_threads(const Job& job, int64_t heads, int64_t tasks, int requested) {
  const double multiply_adds = static_cast<double>(heads * std::ssize(job.queries)) *
                               static_cast<double>(job.input.keys() * job.input.head_size());
  const double most = std::min(static_cast<double>(tasks), multiply_adds / kMultiplyAddsPerThread);
  return static_cast<int>(std::clamp<double>(most, 1, resolve_thread_count(requested)));
}

}  // namespace

void run(const Job& job, const Execution& execution) {
  const int64_t heads_per_row = std::ssize(job.heads);
  const int64_t heads = (job.only_row ? 1 : job.input.batch()) * heads_per_row;
  if (heads == 0) return;

  const JobContext context(job, best_kernels());
  const int64_t panels = panels_per_block(context);
  const int64_t block_queries = panels * context.kernels.panel_width;
  const int64_t blocks = ceil_div(std::ssize(job.queries), block_queries);
  const int threads = useful_threads(job, heads, heads * blocks, execution.threads);

  // Enough heads that threads seldom wait at the end of a wave, as far as memory allows.
  const int64_t wanted = ceil_div(kTasksPerThread * threads, std::max<int64_t>(blocks, 1));
  const int64_t affordable = kWaveBytesPerThread * threads / HeadSlot::bytes_needed(context);
  const int64_t wave_heads = std::clamp<int64_t>(std::min(wanted, affordable), 1, heads);
  std::deque<HeadSlot> slots;
  while (std::ssize(slots) < wave_heads) {
    slots.emplace_back(context);
  }

  std::vector<std::optional<BlockWorker>> workers(threads);
  ThreadTeam team(threads);
  for (int64_t done = 0; done < heads; done += wave_heads) {
    const int64_t wave = std::min(wave_heads, heads - done);
    for (int64_t i = 0; i < wave; ++i) {
      slots[i].assign(job.only_row.value_or((done + i) / heads_per_row),
                      (done + i) % heads_per_row);
    }
    team.run(wave * context.chunks,
             [&](int64_t task, int /*worker*/) { slots[task % wave].pack(task / wave); });
    team.run(wave * blocks, [&](int64_t task, int worker) {
      if (worker == 0 && execution.progress) {
        execution.progress(static_cast<double>(done * blocks + task) /
                           static_cast<double>(heads * blocks));
      }
      if (!workers[worker]) workers[worker].emplace(context, panels);
      const int64_t first = task % blocks * block_queries;
      const int64_t count = std::min(block_queries, std::ssize(job.queries) - first);
      workers[worker]->run(slots[task / blocks], first, count);
    });
  }
}

}  // namespace headscope::cpu
