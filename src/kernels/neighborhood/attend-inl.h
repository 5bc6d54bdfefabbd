// Neighborhood attention for one tile of queries, computed as a stencil.
//
// A matrix product would score each query against the keys of all the tile's windows, and mask most
// away. Here the lanes of a vector are neighbouring queries of one row, and each takes the key at
// the same offset into its own window. Those keys are neighbours too, so one load gets them, and no
// product is wasted.
//
// A tile is cut into *strips* one vector wide, and a strip's rows into *groups* that share each
// load of keys. For each frame of keys, a group computes its scores, exponentiates them, and adds
// the weighted values to its output (stencil-inl.h). The softmax is online, as in cpu/attend-inl.h.
// For a profile, a second sweep computes the scores again and hands the final weights to
// measure.cpp.
#if defined(HEADSCOPE_NEIGHBORHOOD_ATTEND_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef HEADSCOPE_NEIGHBORHOOD_ATTEND_INL_H
#undef HEADSCOPE_NEIGHBORHOOD_ATTEND_INL_H
#else
#define HEADSCOPE_NEIGHBORHOOD_ATTEND_INL_H
#endif

#include <cmath>

#include "kernels/neighborhood/stencil-inl.h"

HWY_BEFORE_NAMESPACE();
namespace headscope::neighborhood::HWY_NAMESPACE {

/// One vector's width of a tile.
class Strip {
 public:
  Strip(const AttentionTile& tile, const Range& columns)
      : tile_(tile),
        window_(tile.window),
        columns_(columns),
        first_key_(window_.columns.seen_by(columns.begin).begin),
        offsets_(window_.columns.size),
        channels_(tile.planes.channels),
        scores_(tile.scratch),
        states_(scores_ + (window_.rows.size + kGroupRows) * offsets_ * kEntry) {
    for (int lane = 0; lane < kLanes; ++lane) {
      const int64_t start = window_.columns.seen_by(columns.begin + lane).begin;
      starts_[lane] = static_cast<int32_t>(start - first_key_);
    }
    slides_ = starts_[columns.size() - 1] != columns.size() - 1;
  }

  void run() {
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

  /// A row's state is entries for the channels of its q, its highest score, those of its output,
  /// the shift that is taken off its scores, and its total.
  [[nodiscard]] float* state(int64_t frame, int64_t row) const {
    const Box& box = tile_.queries;
    const int64_t place = row - box.rows.begin;
    const int64_t groups = ceil_div(box.rows.size(), kGroupRows);
    const int64_t group = (frame - box.frames.begin) * groups + place / kGroupRows;
    return states_ + group * (2 * channels_ + 3) * kEntry + place % kGroupRows * kLanes;
  }
  [[nodiscard]] float* highest_of(float* state) const { return state + channels_ * kEntry; }
  [[nodiscard]] float* output_of(float* state) const { return highest_of(state) + kEntry; }
  [[nodiscard]] float* shift_of(float* state) const {
    return output_of(state) + channels_ * kEntry;
  }
  [[nodiscard]] float* total_of(float* state) const { return shift_of(state) + kEntry; }

  [[nodiscard]] float* tokens_at(int64_t place) const {
    const int64_t column = columns_.begin - tile_.queries.columns.begin;
    return tile_.tokens + (place + column) * tile_.token_stride;
  }

  [[nodiscard]] float* scores_of(const Group& group, int64_t row, int64_t key_row) const {
    const int64_t entry = (key_row - group.key_rows.begin) * offsets_;
    return scores_ + entry * kEntry + (row - group.rows.begin) * kLanes;
  }

  void load(float* state, int64_t place) const {
    const bool fills_q = columns_.size() == kLanes && channels_ == tile_.planes.head_size;
    const float* const last = total_of(state);
    for (float* entry = fills_q ? output_of(state) : state; entry <= last; entry += kEntry) {
      hn::Store(zero(), kFloats, entry);
    }
    std::fill_n(highest_of(state), kLanes, std::numeric_limits<float>::lowest());
    std::fill_n(shift_of(state), kLanes, std::numeric_limits<float>::lowest());
    transpose(tokens_at(place), tile_.token_stride, columns_.size(), tile_.planes.head_size, state,
              kEntry);
    scale_channels(state, splat(tile_.scale));
  }

  void store(float* state, int64_t place) const {
    scale_channels(output_of(state), hn::Div(splat(1), hn::Load(kFloats, total_of(state))));
    transpose(output_of(state), kEntry, tile_.planes.head_size, columns_.size(), tokens_at(place),
              tile_.token_stride);
  }

  void scale_channels(float* entry, Vec factor) const {
    for (const float* const end = entry + channels_ * kEntry; entry < end; entry += kEntry) {
      hn::Store(hn::Mul(hn::Load(kFloats, entry), factor), kFloats, entry);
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

  /// Runs a stencil on each stretch of rows of keys that the same rows of queries see. A stretch's
  /// weights must stay in L1.
  template <typename Run>
  void for_each_stretch(const Group& group, std::span<float* const> frames, int64_t first_entry,
                        Run run) const {
    constexpr int64_t kLongest = 4;
    const float* memory = frames[group.key_frame - tile_.first_key_frame];
    for (int64_t first = group.key_rows.begin, end = first; first < group.key_rows.end;
         first = end) {
      const Range rows = rows_that_see(group, first);
      const int64_t limit = std::min(first + kLongest, group.key_rows.end);
      do {
        ++end;
      } while (end < limit && rows_that_see(group, end) == rows);
      const int64_t start = tile_.planes.offset(tile_.head, first, first_key_);
      run(rows.size(),
          Stencil{state(group.frame, rows.begin) + first_entry * kEntry,
                  scores_of(group, rows.begin, first), memory + start, tile_.planes.stride,
                  channels_, offsets_, end - first, starts_.data()});
    }
  }

  [[nodiscard]] int64_t score_floats() const { return window_.rows.size * offsets_ * kEntry; }

  /// The shift follows the highest score only when that is well above it, which is rare after the
  /// first frame, and so spares rescaling the output.
  Vec raise_shift(float* state) const {
    constexpr float kSlack = 8;
    const Vec old_shift = hn::Load(kFloats, shift_of(state));
    const Vec highest = hn::Load(kFloats, highest_of(state));
    const auto rises = hn::Gt(highest, hn::Add(old_shift, splat(kSlack)));
    if (hn::AllFalse(kFloats, rises)) return old_shift;
    const Vec shift = hn::IfThenElse(rises, highest, old_shift);
    const Vec decay = exp2(floored(hn::Sub(old_shift, shift)));
    const Vec total = hn::Load(kFloats, total_of(state));
    hn::Store(shift, kFloats, shift_of(state));
    hn::Store(hn::Mul(total, decay), kFloats, total_of(state));
    if (!hn::AllTrue(kFloats, hn::Eq(total, zero()))) scale_channels(output_of(state), decay);
    return shift;
  }

  void add_to_softmax(float* scores, float* state) const {
    const Vec shift = raise_shift(state);
    Vec sum = zero();
    for (const float* const end = scores + score_floats(); scores < end; scores += kEntry) {
      const Vec probability = exp2(floored(hn::Sub(hn::Load(kFloats, scores), shift)));
      hn::Store(probability, kFloats, scores);
      sum = hn::Add(sum, probability);
    }
    hn::Store(hn::Add(hn::Load(kFloats, total_of(state)), sum), kFloats, total_of(state));
  }

  void attend(const Group& group) const {
    for_each_stretch(group, tile_.keys, 0, slides_ ? score_rows<true> : score_rows<false>);
    for (int64_t row = group.rows.begin; row < group.rows.end; ++row) {
      add_to_softmax(scores_of(group, row, window_.rows.seen_by(row).begin),
                     state(group.frame, row));
    }
    for_each_stretch(group, tile_.values, channels_ + 1,
                     slides_ ? mix_rows<true> : mix_rows<false>);
  }

  void observe(const Group& group) const {
    for_each_stretch(group, tile_.keys, 0, slides_ ? score_rows<true> : score_rows<false>);
    for (int64_t row = group.rows.begin; row < group.rows.end; ++row) {
      float* own = state(group.frame, row);
      HWY_ALIGN std::array<float, kLanes> lanes;
      std::transform(total_of(own), total_of(own) + kLanes, lanes.begin(),
                     [](float total) { return std::log2(total); });
      const Vec shift = hn::Load(kFloats, shift_of(own));
      const Vec log_total = hn::Load(kFloats, lanes.data());
      const Range key_rows = window_.rows.seen_by(row);
      float* const scores = scores_of(group, row, key_rows.begin);
      Vec moment = zero();
      for (int64_t i = 0; i < score_floats(); i += kEntry) {
        const Vec exponent =
            floored(hn::Sub(hn::Sub(hn::Load(kFloats, scores + i), shift), log_total));
        const Vec weight = exp2(exponent);
        hn::Store(weight, kFloats, scores + i);
        moment = hn::MulAdd(weight, exponent, moment);
      }
      hn::Store(moment, kFloats, lanes.data());
      tile_.observe(
          {group.frame, row, columns_, group.key_frame, key_rows, kEntry, scores, lanes.data()});
    }
  }

  const AttentionTile& tile_;
  const Window& window_;
  Range columns_;
  int64_t first_key_;
  int64_t offsets_;
  int64_t channels_;
  float* scores_;  ///< An entry for each of a group's rows of keys and each offset.
  float* states_;
  std::array<int32_t, kLanes> starts_{};
  bool slides_ = false;
};

void attend(const AttentionTile& tile) {
  [[maybe_unused]] const cpu::FlushDenormals flush;
  for (const Range& columns : tile.queries.columns.cut(kLanes)) {
    Strip(tile, columns).run();
  }
}

}  // namespace headscope::neighborhood::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
