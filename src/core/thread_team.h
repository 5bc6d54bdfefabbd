#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <exception>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace headscope {

/// The number of threads that `Execution::threads` stands for.
[[nodiscard]] int resolve_thread_count(int requested);

/// Threads that live for one job. With no pool between jobs, nothing competes with the host's own
/// threads, and neither concurrent callers nor fork() need care.
class ThreadTeam {
 public:
  /// `worker` is below the team's size; worker 0 is the calling thread.
  using Task = std::function<void(int64_t index, int worker)>;

  explicit ThreadTeam(int size);
  ~ThreadTeam();
  ThreadTeam(const ThreadTeam&) = delete;
  ThreadTeam& operator=(const ThreadTeam&) = delete;

  /// Runs tasks 0 to count - 1, each on whichever thread is free. If one throws, no more are
  /// started, and the exception is thrown here once the running ones have ended.
  void run(int64_t count, const Task& task);

 private:
  void serve(int worker);
  void take_tasks(int worker);

  std::mutex mutex_;
  std::condition_variable started_;
  std::condition_variable finished_;
  const Task* task_ = nullptr;
  int64_t count_ = 0;
  std::atomic<int64_t> next_ = 0;
  int64_t round_ = 0;
  size_t busy_ = 0;
  bool closing_ = false;
  std::exception_ptr error_;
  std::vector<std::thread> threads_;
};

}  // namespace headscope
