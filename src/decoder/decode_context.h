#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "core/thread_team.h"
#include "headscope/execution.h"
#include "kernels/dense/kernels.h"
#include "kernels/neighborhood/kernels.h"

namespace headscope::decoding {

using cpu::Rows;

/// Aligned floats that count against a decode's memory for as long as a copy lives.
using Buffer = std::shared_ptr<float>;

/// The memory and the threads of a decode. A rehearsal takes the same steps, but allocates and
/// computes nothing, so its counts are exactly those that the decode will have.
class DecodeContext {
 public:
  /// Hands out one thread's scratch.
  class Scratch {
   public:
    explicit Scratch(float* memory) : next_(memory) {}

    [[nodiscard]] float* floats(int64_t count);

    /// With room for whole panels, and a stride that spreads the rows over the cache.
    [[nodiscard]] Rows rows(int64_t count, int64_t width);
    [[nodiscard]] static int64_t floats_for(int64_t count, int64_t width);

   private:
    float* next_;
  };

  using Task = std::function<void(int64_t index, Scratch scratch)>;

  /// Without `total_operations`, which are for the progress, it rehearses.
  DecodeContext(const Execution& execution, std::optional<double> total_operations);

  [[nodiscard]] bool rehearses() const { return !team_; }
  [[nodiscard]] int threads() const { return threads_; }
  [[nodiscard]] int64_t peak_bytes() const { return peak_bytes_; }
  [[nodiscard]] double operations() const { return operations_; }

  /// Zeros. Null in a rehearsal, though it has an owner.
  [[nodiscard]] Buffer allocate(int64_t floats);

  void run(int64_t tasks, int64_t scratch_floats, double operations, const Task& task);

 private:
  Progress progress_;
  int threads_;
  std::optional<ThreadTeam> team_;
  double total_operations_;
  double operations_ = 0;
  int64_t bytes_ = 0;
  int64_t peak_bytes_ = 0;
  int64_t scratch_floats_ = 0;
  Buffer scratch_;
};

}  // namespace headscope::decoding
