#pragma once

#include <chrono>
#include <stdexcept>
#include <string>

#include "headscope/execution.h"

namespace headscope::cli {

class Interrupted : public std::runtime_error {
 public:
  explicit Interrupted(const std::string& what_is_left = "nothing was written")
      : std::runtime_error("interrupted; " + what_is_left) {}
};

/// Shows long work on stderr, and turns Ctrl-C into an Interrupted, so that temporary files are
/// removed on the way out. Without a terminal it prints a line every few seconds.
class ProgressBar {
 public:
  explicit ProgressBar(std::string label, bool quiet = false);
  ~ProgressBar();
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;

  [[nodiscard]] Execution execution(int threads = 0) {
    return {threads, [this](double share) { update(share); }};
  }

 private:
  using Clock = std::chrono::steady_clock;

  void update(double share);

  std::string label_;
  bool quiet_;
  bool on_terminal_;
  size_t drawn_width_ = 0;
  Clock::time_point start_ = Clock::now();
  Clock::time_point next_draw_;
  void (*previous_handler_)(int);
};

}  // namespace headscope::cli
