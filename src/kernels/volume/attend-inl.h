// Neighborhood attention as a stencil. The lanes are neighbouring queries of a row, and each takes
// the key at the same offset, so that away from the edges no product is wasted. A few rows of
// queries share each load of keys. The softmax is online, one frame of keys at a time.
#if defined(HEADSCOPE_VOLUME_ATTEND_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef HEADSCOPE_VOLUME_ATTEND_INL_H
#undef HEADSCOPE_VOLUME_ATTEND_INL_H
#else
#define HEADSCOPE_VOLUME_ATTEND_INL_H
#endif

#include <cmath>

#include "kernels/volume/stencil-inl.h"

HWY_BEFORE_NAMESPACE();
namespace headscope::volume::HWY_NAMESPACE {

/// One vector's width of a tile.
class Strip {
 public:
  Strip(const AttentionTile& tile, const Range& columns)
      : tile_(tile),
        window_(tile.window),
        columns_(columns),
        offsets_{window_.columns.seen_by(columns.end - 1).begin - (columns.end - 1),
                 window_.columns.seen_by(columns.begin).end - columns.begin},
        channels_(tile.planes.channels),
        state_size_((2 * channels_ + 2) * kLanes),
        line_size_(offsets_.size() * kLanes),
        score_stride_((window_.rows.size + kGroupRows - 1) * line_size_),
        inside_(tile.scratch),
        scores_(inside_ + line_size_),
        states_(scores_ + kGroupRows * score_stride_) {}

  void run() {
    mark_windows();
    tile_.queries.for_each_line(
        [&](int64_t frame, int64_t row, int64_t place) { load(state(frame, row), place); });
    sweep(&Strip::attend);
    if (tile_.observe) sweep(&Strip::observe);
    tile_.queries.for_each_line(
        [&](int64_t frame, int64_t row, int64_t place) { store(state(frame, row), place); });
  }

 private:
  /// Some rows of one frame of queries, and one frame of keys.
  struct Group {
    int64_t frame;
    Range rows;
    int64_t key_frame;
    Range key_rows;
  };

  /// A row's state is its q and its output, [channels, lanes] each, then its peak and its total.
  [[nodiscard]] float* state(int64_t frame, int64_t row) const {
    const Box& box = tile_.queries;
    const int64_t line = (frame - box.frames.begin) * box.rows.size() + row - box.rows.begin;
    return states_ + line * state_size_;
  }
  [[nodiscard]] float* output_of(float* state) const { return state + channels_ * kLanes; }
  [[nodiscard]] float* peak_of(float* state) const { return state + 2 * channels_ * kLanes; }
  [[nodiscard]] float* total_of(float* state) const { return peak_of(state) + kLanes; }

  [[nodiscard]] float* token(int64_t place, int64_t lane) const {
    const int64_t column = columns_.begin + lane - tile_.queries.columns.begin;
    return tile_.tokens + (place + column) * tile_.token_stride;
  }

  [[nodiscard]] float* scores_of(const Group& group, int64_t row, int64_t key_row) const {
    return scores_ + (row - group.rows.begin) * score_stride_ +
           (key_row - group.key_rows.begin) * line_size_;
  }

  void mark_windows() const {
    for (int64_t lane = 0; lane < kLanes; ++lane) {
      const int64_t column = std::min(columns_.begin + lane, columns_.end - 1);
      const Range seen = window_.columns.seen_by(column);
      for (int64_t i = 0; i < offsets_.size(); ++i) {
        inside_[i * kLanes + lane] = seen.contains(column + offsets_.begin + i) ? 1 : 0;
      }
    }
  }

  void load(float* state, int64_t place) const {
    std::fill_n(state, state_size_, 0.0F);
    std::fill_n(peak_of(state), kLanes, std::numeric_limits<float>::lowest());
    for (int64_t lane = 0; lane < columns_.size(); ++lane) {
      const float* q = token(place, lane);
      for (int64_t channel = 0; channel < tile_.planes.head_size; ++channel) {
        state[channel * kLanes + lane] = q[channel] * tile_.scale;
      }
    }
  }

  void store(float* state, int64_t place) const {
    for (int64_t lane = 0; lane < columns_.size(); ++lane) {
      float* out = token(place, lane);
      const float* sums = output_of(state) + lane;
      const float inverse = 1 / total_of(state)[lane];
      for (int64_t channel = 0; channel < tile_.planes.head_size; ++channel) {
        out[channel] = sums[channel * kLanes] * inverse;
      }
    }
  }

  void sweep(void (Strip::*visit)(const Group&) const) const {
    const Box& box = tile_.queries;
    const Range key_frames = window_.frames.seen_by(box.frames);
    for (int64_t key_frame = key_frames.begin; key_frame < key_frames.end; ++key_frame) {
      for (int64_t first = box.rows.begin; first < box.rows.end; first += kGroupRows) {
        const Range rows = {first, std::min(first + kGroupRows, box.rows.end)};
        for (int64_t frame = box.frames.begin; frame < box.frames.end; ++frame) {
          if (!window_.frames.seen_by(frame).contains(key_frame)) continue;
          (this->*visit)({frame, rows, key_frame, window_.rows.seen_by(rows)});
        }
      }
    }
  }

  [[nodiscard]] Range rows_that_see(const Group& group, int64_t key_row) const {
    Range rows = group.rows;
    while (window_.rows.seen_by(rows.begin).end <= key_row) {
      ++rows.begin;
    }
    while (window_.rows.seen_by(rows.end - 1).begin > key_row) {
      --rows.end;
    }
    return rows;
  }

  /// Runs a stencil for each row of keys, on the rows of queries that see it.
  template <typename Run>
  void for_each_key_row(const Group& group, std::span<float* const> frames, Run run) const {
    const float* memory = frames[group.key_frame - tile_.first_key_frame];
    for (int64_t key_row = group.key_rows.begin; key_row < group.key_rows.end; ++key_row) {
      const Range rows = rows_that_see(group, key_row);
      const int64_t first =
          tile_.planes.offset(tile_.head, key_row, columns_.begin + offsets_.begin);
      run(rows.size(), Stencil{state(group.frame, rows.begin), state_size_,
                               scores_of(group, rows.begin, key_row), score_stride_, memory + first,
                               tile_.planes.stride, channels_, offsets_.size()});
    }
  }

  /// A row's scores, with -infinity outside its windows.
  [[nodiscard]] std::span<float> masked_scores(const Group& group, int64_t row) const {
    float* scores = scores_of(group, row, window_.rows.seen_by(row).begin);
    const int64_t lines = offsets_.size() > window_.columns.size ? window_.rows.size : 0;
    for (int64_t line = 0; line < lines; ++line) {
      for (int64_t i = 0; i < line_size_; i += kLanes) {
        float* score = scores + line * line_size_ + i;
        const auto is_outside = hn::Eq(hn::Load(kFloats, inside_ + i), zero());
        hn::Store(hn::IfThenElse(is_outside, splat(-kInfinity), hn::Load(kFloats, score)), kFloats,
                  score);
      }
    }
    return {scores, static_cast<size_t>(window_.rows.size * line_size_)};
  }

  void add_to_softmax(std::span<float> scores, float* state) const {
    const Vec old_peak = hn::Load(kFloats, peak_of(state));
    const Vec peak = hn::Max(old_peak, highest_of(scores));
    const Vec decay = exp2(floored(hn::Sub(old_peak, peak)));
    Vec sum = zero();
    for (size_t i = 0; i < scores.size(); i += kLanes) {
      const Vec power = exp2(floored(hn::Sub(hn::Load(kFloats, &scores[i]), peak)));
      hn::Store(power, kFloats, &scores[i]);
      sum = hn::Add(sum, power);
    }
    hn::Store(peak, kFloats, peak_of(state));
    hn::Store(hn::MulAdd(hn::Load(kFloats, total_of(state)), decay, sum), kFloats, total_of(state));
    for (float* output = output_of(state); output < peak_of(state); output += kLanes) {
      hn::Store(hn::Mul(hn::Load(kFloats, output), decay), kFloats, output);
    }
  }

  void attend(const Group& group) const {
    for_each_key_row(group, tile_.keys, score_rows);
    for (int64_t row = group.rows.begin; row < group.rows.end; ++row) {
      add_to_softmax(masked_scores(group, row), state(group.frame, row));
    }
    for_each_key_row(group, tile_.values, mix_rows);
  }

  void observe(const Group& group) const {
    for_each_key_row(group, tile_.keys, score_rows);
    for (int64_t row = group.rows.begin; row < group.rows.end; ++row) {
      float* own = state(group.frame, row);
      HWY_ALIGN std::array<float, kLanes> lanes;
      std::transform(total_of(own), total_of(own) + kLanes, lanes.begin(),
                     [](float total) { return std::log2(total); });
      const Vec peak = hn::Load(kFloats, peak_of(own));
      const Vec log_total = hn::Load(kFloats, lanes.data());
      const std::span<float> scores = masked_scores(group, row);
      Vec moment = zero();
      for (size_t i = 0; i < scores.size(); i += kLanes) {
        const Vec exponent =
            floored(hn::Sub(hn::Sub(hn::Load(kFloats, &scores[i]), peak), log_total));
        const Vec weight = exp2(exponent);
        hn::Store(weight, kFloats, &scores[i]);
        moment = hn::MulAdd(weight, exponent, moment);
      }
      hn::Store(moment, kFloats, lanes.data());
      tile_.observe({group.frame, row, columns_, group.key_frame, window_.rows.seen_by(row),
                     offsets_, kLanes, scores.data(), lanes.data()});
    }
  }

  const AttentionTile& tile_;
  const Window& window_;
  Range columns_;
  Range offsets_;  ///< More than the window's columns at an edge, where the lanes' windows differ.
  int64_t channels_;
  int64_t state_size_;
  int64_t line_size_;
  int64_t score_stride_;
  float* inside_;  ///< [offsets, lanes]
  float* scores_;  ///< [rows of a group, its key rows, offsets, lanes]
  float* states_;
};

void attend(const AttentionTile& tile) {
  [[maybe_unused]] const cpu::FlushDenormals flush;
  for (const Range& columns : tile.queries.columns.cut(kLanes)) {
    Strip(tile, columns).run();
  }
}

}  // namespace headscope::volume::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
