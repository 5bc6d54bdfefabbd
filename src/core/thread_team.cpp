#include "core/thread_team.h"

#include <algorithm>
#include <cstdlib>
#include <system_error>
#include <utility>

#if defined(__linux__)
#include <sched.h>
#endif

#include "core/fail.h"
#include "core/text.h"

namespace headscope {
namespace {

int usable_cores() {
#if defined(__linux__)
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof(allowed), &allowed) == 0) return CPU_COUNT(&allowed);
#endif
  return std::max(1, static_cast<int>(std::thread::hardware_concurrency()));
}

}  // namespace

int resolve_thread_count(int requested) {
  if (requested < 0) fail("the thread count cannot be {}; 0 means all cores", requested);
  if (requested > 0) return requested;
  const char* setting = std::getenv("HEADSCOPE_NUM_THREADS");
  if (setting == nullptr || trim(setting).empty()) return usable_cores();
  const std::optional<int> count = parse_index(trim(setting));
  if (!count) fail("HEADSCOPE_NUM_THREADS must be a whole number, not '{}'", excerpt(setting));
  return *count > 0 ? *count : usable_cores();
}

ThreadTeam::ThreadTeam(int size) {
  threads_.reserve(size);
  for (int worker = 1; worker < size; ++worker) {
    try {
      threads_.emplace_back(&ThreadTeam::serve, this, worker);
    } catch (const std::system_error&) {
      break;  // The system has no more threads to give; a smaller team gives the same result.
    }
  }
}

ThreadTeam::~ThreadTeam() {
  {
    const std::lock_guard lock(mutex_);
    closing_ = true;
  }
  started_.notify_all();
  for (std::thread& thread : threads_) {
    thread.join();
  }
}

void ThreadTeam::run(int64_t count, const Task& task) {
  {
    const std::lock_guard lock(mutex_);
    task_ = &task;
    count_ = count;
    next_ = 0;
    busy_ = threads_.size();
    ++round_;
  }
  started_.notify_all();
  take_tasks(0);
  std::unique_lock lock(mutex_);
  finished_.wait(lock, [this] { return busy_ == 0; });
  if (error_) std::rethrow_exception(std::exchange(error_, nullptr));
}

void ThreadTeam::serve(int worker) {
  std::unique_lock lock(mutex_);
  for (int64_t served = 0;; ++served) {
    started_.wait(lock, [&] { return closing_ || round_ > served; });
    if (closing_) return;
    lock.unlock();
    take_tasks(worker);
    lock.lock();
    if (--busy_ == 0) finished_.notify_one();
  }
}

void ThreadTeam::take_tasks(int worker) {
  try {
    for (int64_t index = next_++; index < count_; index = next_++) {
      (*task_)(index, worker);
    }
  } catch (...) {
    next_ = count_;
    const std::lock_guard lock(mutex_);
    if (!error_) error_ = std::current_exception();
  }
}

}  // namespace headscope
