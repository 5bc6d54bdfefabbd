#pragma once

#include <functional>

namespace headscope {

/// Told the finished share of a job, on the thread that started it. Throw to stop the job.
using Progress = std::function<void(double share)>;

/// How to run a job. Nothing here changes its result.
struct Execution {
  int threads = 0;  ///< 0: $HEADSCOPE_NUM_THREADS, or else every core that the process may use.
  Progress progress = {};
};

}  // namespace headscope
