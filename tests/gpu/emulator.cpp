#include "emulator.h"

#include <algorithm>
#include <boost/context/fiber.hpp>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <vector>

headscope::emulator::Counters headscope_counters;

namespace headscope::emulator {
namespace {

using boost::context::fiber;

constexpr int kLanes = 32;
constexpr int kCopyBytes = 16;
constexpr int kStackBytes = 48 * 1024;
constexpr int kSharedLimit = 48 * 1024;  // For a kernel that has not asked for more.

enum class State { kReady, kInWarp, kAtBarrier, kDone };

struct Thread {
  State state = State::kReady;
  fiber own;
  fiber scheduler;
  std::vector<std::pair<void*, const void*>> copies;
};

struct Block {
  Extent index{0, 0, 0};
  std::vector<unsigned char> shared;
  std::vector<Thread> threads;
  int running = 0;
  Warp exchange;  ///< Only one warp is ever in a collective.
  int arrived = 0;
};

Block* block = nullptr;

Thread& running_thread() {
  return block->threads[block->running];
}

void pause_as(State state) {
  Thread& thread = running_thread();
  thread.state = state;
  thread.scheduler = std::move(thread.scheduler).resume();
}

void run_warp_until_blocked(int warp) {
  for (bool ran = true; ran;) {
    ran = false;
    for (int lane = 0; lane < kLanes; ++lane) {
      block->running = warp * kLanes + lane;
      Thread& thread = running_thread();
      if (thread.state != State::kReady) continue;
      thread.own = std::move(thread.own).resume();
      ran = true;
    }
  }
  require(block->arrived == 0, "all lanes of a warp must reach a collective");
}

void run_block(bool backwards) {
  std::fill(block->shared.begin(), block->shared.end(), 0xFF);
  const int warps = static_cast<int>(block->threads.size()) / kLanes;
  State reached = State::kAtBarrier;
  while (reached == State::kAtBarrier) {
    for (Thread& thread : block->threads) {
      thread.state = State::kReady;
    }
    for (int warp = 0; warp < warps; ++warp) {
      run_warp_until_blocked(backwards ? warps - 1 - warp : warp);
    }
    reached = block->threads.front().state;
    for (const Thread& thread : block->threads) {
      require(thread.state == reached, "all threads of a block must reach a barrier");
    }
  }
}

bool is_aligned(const void* address) {
  return reinterpret_cast<uintptr_t>(address) % kCopyBytes == 0;
}

}  // namespace

void require(bool condition, const char* rule) {
  if (condition) return;
  std::fprintf(stderr, "emulated GPU: %s\n", rule);
  std::abort();
}

const char* launch(Extent blocks, int threads, int shared_bytes,
                   const std::function<void()>& kernel) {
  const unsigned count = blocks.x * blocks.y * blocks.z;
  if (count == 0 || shared_bytes > kSharedLimit) return "invalid configuration argument";
  ++headscope_counters.launches;
  if (headscope_counters.is_dry) return nullptr;
  Block state{.shared = std::vector<unsigned char>(shared_bytes)};
  state.threads.resize(threads);
  block = &state;
  bool has_ended = false;
  for (Thread& thread : state.threads) {
    const auto life = [&](fiber&& scheduler) {
      thread.scheduler = std::move(scheduler);
      while (!has_ended) {
        kernel();
        require(thread.copies.empty(), "a thread must wait for its copies before it ends");
        pause_as(State::kDone);
      }
      return std::move(thread.scheduler);
    };
    thread.own = fiber(std::allocator_arg, boost::context::fixedsize_stack(kStackBytes), life);
  }
  for (unsigned i = 0; i < count; ++i) {
    state.index = {i % blocks.x, i / blocks.x % blocks.y, i / blocks.x / blocks.y};
    run_block(i % 2 == 1);
  }
  has_ended = true;
  for (Thread& thread : state.threads) {
    thread.own = std::move(thread.own).resume();
  }
  block = nullptr;
  return nullptr;
}

int thread_index() {
  return block->running;
}

Extent block_index() {
  return block->index;
}

void* shared_memory() {
  return block->shared.data();
}

void sync_block() {
  pause_as(State::kAtBarrier);
}

void copy_async(void* shared, const void* global) {
  require(is_aligned(shared) && is_aligned(global), "a copy must be aligned to 16 bytes");
  std::memset(shared, 0xFF, kCopyBytes);
  running_thread().copies.emplace_back(shared, global);
}

void wait_for_copies() {
  for (const auto& [shared, global] : running_thread().copies) {
    std::memcpy(shared, global, kCopyBytes);
  }
  running_thread().copies.clear();
}

Exchange collective(const Exchange& own, void (*perform)(Warp&)) {
  const int lane = block->running % kLanes;
  block->exchange[lane] = own;
  if (++block->arrived < kLanes) {
    pause_as(State::kInWarp);
    return block->exchange[lane];
  }
  for (int other = 0; other < kLanes; ++other) {
    require(block->exchange[other].kind == own.kind, "a warp's lanes must do the same collective");
    block->threads[block->running - lane + other].state = State::kReady;
  }
  block->arrived = 0;
  perform(block->exchange);
  return block->exchange[lane];
}

}  // namespace headscope::emulator
