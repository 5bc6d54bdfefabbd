#include "steer/gate.h"

#include <algorithm>

#include "analysis/zone_mask.h"
#include "core/fail.h"
#include "core/not_captured.h"
#include "steer/source.h"

namespace headscope {
namespace {

constexpr std::string_view kAudioSegment = "audio";

/// Enough for the streams and rows of one forward.
constexpr size_t kMostRecent = 16;

/// The last stretch of a joint sequence that is audio; earlier ones are conditions.
std::span<float> audio_in(const Stage& layouts, Stream stream, std::span<float> weights) {
  const auto found = layouts.segments.find(stream);
  if (found == layouts.segments.end()) return {};
  std::span<float> audio;
  int64_t first = 0;
  for (const Segment& segment : found->second.queries) {
    if (segment.name == kAudioSegment) audio = weights.subspan(first, segment.tokens);
    first += segment.tokens;
  }
  return audio;
}

bool has_assumed_frames(const Forward& forward, Stream stream, const TokenLayout& layout) {
  const bool is_generic = stream == Stream::kSelf || stream == Stream::kCross;
  return is_generic && !forward.layouts_are_inferred && layout.frames > 1 &&
         layout.compression == Compression();
}

}  // namespace

Gate::Gate(const Edit& edit)
    : zone_(edit.zone), timing_(edit), covers_audio_(!edit.zone || edit.kind == EditKind::kRoute) {}

Tensor Gate::of(const CallShape& call, int64_t row, const StepTracker& now,
                std::vector<std::string>& notes) {
  const Forward& forward = now.forward();
  const Situation situation{*now.layouts_of(call, row), call.stream, forward.window, forward.fps,
                            forward.audio_timing};
  const auto layout = query_layout(situation.layouts, call.stream, call.queries);
  if (!layout) {
    fail("a {} needs the queries of block {} to lie on a grid; give steer {}",
         zone_ ? "zone" : "time", call.block, grid_to_add(call.queries));
  }
  for (const auto& [known, gate] : recent_) {
    if (known == situation) return gate;
  }

  if (!timing_.is_always() && has_assumed_frames(forward, call.stream, *layout)) {
    notes.emplace_back(
        "the model is not known, so a time is placed as in LTX-2: one frame in the first latent "
        "frame, and 8 in each later one. If it differs, register its family");
  }
  Tensor gate = Tensor::full({call.queries}, 0);
  const std::span<float> weights = gate.values<float>();
  const std::span<float> own = weights.subspan(layout->extra_before, layout->grid_tokens());
  if (has_audio_queries(call.stream)) {
    fill_audio(situation, own);
  } else {
    fill_video(situation, own, notes);
    if (forward.audio_timing)
      fill_audio(situation, audio_in(situation.layouts, call.stream, weights));
  }
  if (recent_.size() == kMostRecent) recent_.pop_front();
  recent_.emplace_back(situation, gate);
  return gate;
}

std::vector<float> Gate::on_grid(const TokenLayout& clip, std::optional<double> fps,
                                 std::vector<std::string>& notes) {
  const std::array grid = {clip.frames, clip.rows, clip.columns};
  if (zone_ && !zone_of_grid_.contains(grid))
    zone_of_grid_[grid] = zone_weights(*zone_, clip, notes);
  std::vector<float> weights =
      zone_ ? zone_of_grid_.at(grid) : std::vector<float>(clip.grid_tokens(), 1);
  const std::vector<float> times = timing_.of_frames(clip, fps);
  for (int64_t token = 0; token < clip.grid_tokens(); ++token) {
    weights[token] *= times[token / clip.frame_tokens()];
  }
  return weights;
}

void Gate::fill_video(const Situation& now, std::span<float> weights,
                      std::vector<std::string>& notes) {
  const TokenLayout own = now.layouts.video.value().grid();
  const TokenLayout clip = now.window ? now.window->clip_grid(own) : own;
  const std::vector<float> in_clip = on_grid(clip, now.fps, notes);
  for (int64_t token = 0; token < own.tokens(); ++token) {
    const GridPosition position = own.position_of(token).value();
    weights[token] = in_clip[clip.token_at(now.window ? now.window->in_clip(position) : position)];
  }
}

void Gate::fill_audio(const Situation& now, std::span<float> weights) const {
  if (!covers_audio_ || weights.empty()) return;
  const AudioTiming timing = now.audio_timing.value_or(AudioTiming());
  const int64_t tokens = std::ssize(weights);
  if (!now.window || now.window->axis != 0 || !now.layouts.video) {
    std::ranges::copy(timing_.of_audio(tokens, timing, now.fps), weights.begin());
    return;
  }
  // A window's audio is cut in proportion to its frames, and takes their weights.
  const std::vector<int>& frames = now.window->indices;
  const std::vector<float> times =
      timing_.of_frames(now.window->clip_grid(now.layouts.video->grid()), now.fps);
  const int64_t length = std::max<int64_t>(tokens / std::max<int64_t>(timing.channels, 1), 1);
  for (int64_t token = 0; token < tokens; ++token) {
    weights[token] = times[frames[token % length * std::ssize(frames) / length]];
  }
}

Tensor slice_of(const Tensor& weights, int64_t first, int64_t count) {
  if (count == weights.size()) return weights;
  Tensor part(DType::kFloat32, {count});
  std::copy_n(weights.values<const float>().begin() + first, count, part.values<float>().begin());
  return part;
}

}  // namespace headscope
