#include "steer/timing.h"

#include <algorithm>
#include <cmath>

#include "core/fail.h"

namespace headscope {
namespace {

struct Ramp {
  double start;
  double end;
  double fade;
  bool has_end;

  [[nodiscard]] double at(double time) const {
    if (time >= start && (time < end || (has_end && time == end))) return 1;
    const double distance = std::max(start - time, time - end);
    return fade > 0 ? std::max(1 - distance / fade, 0.0) : 0;
  }

  /// For each token, the mean over its ticks, of which there are `rate` in a unit of time.
  [[nodiscard]] std::vector<float> means(int64_t tokens, const Compression& ticks,
                                         double rate) const {
    std::vector<float> weights(tokens);
    for (int64_t token = 0, tick = 0; token < tokens; ++token) {
      const int64_t count = ticks.frames_in(token);
      double sum = 0;
      for (const int64_t last = tick + count; tick < last; ++tick) {
        sum += at(static_cast<double>(tick) / rate);
      }
      weights[token] = static_cast<float>(sum / static_cast<double>(count));
    }
    return weights;
  }
};

}  // namespace

Timing::Timing(const Edit& edit)
    : range_(edit.frames ? edit.frames : edit.seconds),
      is_in_frames_(edit.frames.has_value()),
      is_route_(edit.kind == EditKind::kRoute),
      fade_(edit.fade),
      fps_(edit.fps) {
  if (edit.frames && edit.seconds) fail("give frames= or seconds=, not both");
  if (!(fade_ >= 0 && std::isfinite(fade_))) fail("fade={} must be 0 or more", fade_);
  if (fps_ && !(*fps_ > 0 && std::isfinite(*fps_))) fail("fps={} must be above 0", *fps_);
  if (!range_) {
    if (fade_ > 0) fail("fade= belongs to a time; give frames= or seconds= too");
    return;
  }
  const auto [start, end] = *range_;
  const bool is_ordered = is_in_frames_ ? start <= end : start < end;
  if (!(start >= 0 && std::isfinite(start) && is_ordered)) {
    fail("{}=({}, {}) is no range; it starts at 0 or later, and ends after that",
         is_in_frames_ ? "frames" : "seconds", start, end);
  }
  if (is_in_frames_ && (start != std::floor(start) || end != std::floor(end))) {
    fail("frames=({}, {}) must be whole numbers; did you mean seconds=?", start, end);
  }
}

double Timing::rate(std::optional<double> hosts) const {
  if (!fps_ && !(hosts > 0)) fail("this model does not tell its frame rate; give fps=");
  return fps_ ? *fps_ : *hosts;
}

std::vector<float> Timing::of_frames(const TokenLayout& grid, std::optional<double> fps) const {
  if (!range_) return std::vector<float>(grid.frames, 1);
  const auto [start, end] = *range_;
  const double per_unit = is_in_frames_ ? 1 : rate(fps);
  std::vector<float> weights =
      Ramp{start, end, fade_, is_in_frames_}.means(grid.frames, grid.compression, per_unit);
  if ((std::isfinite(end) || is_route_) && std::ranges::max(weights) == 0) {
    const int64_t frames = grid.compression.frames_before(grid.frames);
    const double seconds = static_cast<double>(frames) / per_unit;
    fail("its time holds no frame of the video, which has {} frames{}", frames,
         is_in_frames_ ? "" : fmt::format(", or {:.3g} seconds", seconds));
  }
  return weights;
}

std::vector<float> Timing::of_audio(int64_t tokens, const AudioTiming& timing,
                                    std::optional<double> fps) const {
  if (!range_) return std::vector<float>(tokens, 1);
  if (timing.channels < 1 || tokens % timing.channels != 0 || !(timing.ticks_per_second > 0)) {
    fail("{} tokens of audio do not fit the timing that the host gave", tokens);
  }
  Ramp ramp{(*range_)[0], (*range_)[1], fade_, false};
  if (is_in_frames_) {
    const double per_second = rate(fps);
    ramp = {ramp.start / per_second, (ramp.end + 1) / per_second, fade_ / per_second, false};
  }
  const Compression ticks{timing.first_ticks, timing.later_ticks};
  ticks.validate();
  const std::vector<float> channel =
      ramp.means(tokens / timing.channels, ticks, timing.ticks_per_second);
  std::vector<float> weights;
  while (std::ssize(weights) < tokens) {
    weights.insert(weights.end(), channel.begin(), channel.end());
  }
  return weights;
}

}  // namespace headscope
