#include "cli/progress_bar.h"

#include <fmt/format.h>

#include <cmath>
#include <csignal>
#include <cstdio>
#include <iostream>
#include <utility>

#if defined(_WIN32)
#include <io.h>
#else
#include <unistd.h>
#endif

namespace headscope::cli {
namespace {

using namespace std::chrono_literals;

constexpr int kBarWidth = 30;

volatile std::sig_atomic_t interrupted = 0;

void note_interrupt(int /*signal*/) {
  interrupted = 1;
}

bool stderr_is_terminal() {
#if defined(_WIN32)
  return _isatty(_fileno(stderr)) != 0;
#else
  return isatty(fileno(stderr)) != 0;
#endif
}

}  // namespace

ProgressBar::ProgressBar(std::string label, bool quiet)
    : label_(std::move(label)),
      quiet_(quiet),
      on_terminal_(stderr_is_terminal()),
      next_draw_(start_ + (on_terminal_ ? 300ms : 2s)),
      previous_handler_(std::signal(SIGINT, note_interrupt)) {}

ProgressBar::~ProgressBar() {
  static_cast<void>(std::signal(SIGINT, previous_handler_));
  if (drawn_width_ > 0) std::cerr << '\r' << std::string(drawn_width_, ' ') << '\r';
}

void ProgressBar::update(double share) {
  if (interrupted != 0) {
    interrupted = 0;
    throw Interrupted();
  }
  const Clock::time_point now = Clock::now();
  if (quiet_ || now < next_draw_ || share <= 0) return;
  next_draw_ = now + (on_terminal_ ? 100ms : 5s);

  const double elapsed = std::chrono::duration<double>(now - start_).count();
  const std::string filled(static_cast<size_t>(share * kBarWidth), '#');
  const std::string line =
      fmt::format("{} [{:.<{}}] {:3.0f}%, {:.0f} s left", label_, filled, kBarWidth, 100 * share,
                  std::ceil(elapsed * (1 - share) / share));
  if (!on_terminal_) {
    std::cerr << line << '\n';
    return;
  }
  drawn_width_ = std::max(drawn_width_, line.size());
  std::cerr << fmt::format("\r{:<{}}", line, drawn_width_);
}

}  // namespace headscope::cli
