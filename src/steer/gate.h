#pragma once

#include <deque>
#include <map>

#include "forward/step_tracker.h"
#include "steer/timing.h"

namespace headscope {

/// Where and when an edit applies: for each query, its zone's weight times its time's. Queries that
/// are neither video nor audio have 0. So has audio under a zone, but for a route it has no place.
class Gate {
 public:
  /// Throws UsageError for what is wrong on any model.
  explicit Gate(const Edit& edit);

  [[nodiscard]] bool is_open() const { return !zone_ && timing_.is_always(); }
  [[nodiscard]] bool covers_audio() const { return covers_audio_; }

  /// fp32, for all queries of the attention. Adds notes on how the zone's mask was read.
  [[nodiscard]] Tensor of(const CallShape& call, int64_t row, const StepTracker& now,
                          std::vector<std::string>& notes);

  /// For each token of a whole clip's grid.
  [[nodiscard]] std::vector<float> on_grid(const TokenLayout& clip, std::optional<double> fps,
                                           std::vector<std::string>& notes);

 private:
  /// All that the weights depend on.
  struct Situation {
    Stage layouts;
    Stream stream;
    std::optional<ContextWindow> window;
    std::optional<double> fps;
    std::optional<AudioTiming> audio_timing;

    bool operator==(const Situation&) const = default;
  };

  void fill_video(const Situation& now, std::span<float> weights, std::vector<std::string>& notes);
  void fill_audio(const Situation& now, std::span<float> weights) const;

  std::optional<ZoneMask> zone_;
  Timing timing_;
  bool covers_audio_;
  std::map<std::array<int64_t, 3>, std::vector<float>> zone_of_grid_;
  std::deque<std::pair<Situation, Tensor>> recent_;
};

/// The part of a gate or a term's queries that a slice has.
[[nodiscard]] Tensor slice_of(const Tensor& weights, int64_t first, int64_t count);

}  // namespace headscope
