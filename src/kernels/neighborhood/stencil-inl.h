// The inner loops of neighborhood attention, whose sums stay in vector registers. attend-inl.h
// explains the stencil and its groups of 3 or 6 rows of queries.
//
// - `score_tile` holds the scores of a group at 4 offsets into the window, and runs over the
//   channels.
// - `mix_tile` holds 4 channels of a group's output, and runs over the offsets.
//
// Either way, a vector of keys or values is loaded once and used for every row that sees it. At the
// grid's edge a window slides inward, so that several lanes need the same key; `WindowLoader` then
// shuffles the lanes after the load.
#if defined(HEADSCOPE_STENCIL_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef HEADSCOPE_STENCIL_INL_H
#undef HEADSCOPE_STENCIL_INL_H
#else
#define HEADSCOPE_STENCIL_INL_H
#endif

#include "kernels/cpu/denormals.h"
#include "kernels/cpu/transpose-inl.h"
#include "kernels/cpu/vectors-inl.h"
#include "kernels/neighborhood/kernels.h"

HWY_BEFORE_NAMESPACE();
namespace headscope::neighborhood::HWY_NAMESPACE {

using namespace cpu::HWY_NAMESPACE;

inline constexpr int kGroupRows = kHasManyRegisters ? 6 : 3;
inline constexpr int kGroupOffsets = 4;
static_assert(kGroupRows <= kMaxGroupRows && kLanes <= kMaxLanes);

/// Arrays of a group are [entries, rows, lanes], so that a row's neighbours lie at fixed offsets.
inline constexpr int64_t kEntry = kGroupRows * kLanes;

/// The pointers into the group's arrays are at the first of the rows that take part.
struct Stencil {
  float* channels_of_rows;  ///< Their output, or their q and then their highest score.
  float* scores;            ///< An entry for each row of keys and offset.
  const float* tokens;      ///< Keys or values, at the first row and offset.
  int64_t channel_stride;
  int64_t channels;
  int64_t offsets;
  int64_t key_rows;

  /// At an edge, windows slide and so start at the same column: each lane's start, from the first
  /// lane's. Null where lane i simply starts i columns on.
  const int32_t* starts;
};

/// Loads each lane's key or value at one offset into its window.
template <bool Slides>
class WindowLoader {
 public:
  explicit WindowLoader(const int32_t* /*starts*/) {}
  Vec operator()(const float* first) const { return in_register(hn::LoadU(kFloats, first)); }
};

template <>
class WindowLoader<true> {
 public:
  explicit WindowLoader(const int32_t* starts) : lanes_(hn::SetTableIndices(kFloats, starts)) {}
  Vec operator()(const float* first) const {
    return hn::TableLookupLanes(hn::LoadU(kFloats, first), lanes_);
  }

 private:
  decltype(hn::SetTableIndices(kFloats, static_cast<const int32_t*>(nullptr))) lanes_;
};

template <int Rows, int Offsets, bool Slides>
HWY_NOINLINE void score_tile(const Stencil& stencil, const float* keys, const float* ahead,
                             float* scores) {
  Vec sums[Rows][Offsets];
  HWY_UNROLL(8)
  for (auto& row : sums) {
    HWY_UNROLL(8)
    for (Vec& sum : row) {
      sum = zero();
    }
  }
  const WindowLoader<Slides> load_keys(stencil.starts);
  float* const end = stencil.channels_of_rows + stencil.channels * kEntry;
  for (const float* q = stencil.channels_of_rows; q < end; q += kEntry) {
    hwy::Prefetch(ahead);
    Vec queries[Rows];
    HWY_UNROLL(8)
    for (int row = 0; row < Rows; ++row) {
      queries[row] = hn::Load(kFloats, q + row * kLanes);
    }
    HWY_UNROLL(8)
    for (int offset = 0; offset < Offsets; ++offset) {
      const Vec key = load_keys(keys + offset);
      HWY_UNROLL(8)
      for (int row = 0; row < Rows; ++row) {
        sums[row][offset] = hn::MulAdd(queries[row], key, sums[row][offset]);
      }
    }
    keys += stencil.channel_stride;
    ahead += stencil.channel_stride;
  }
  HWY_UNROLL(8)
  for (int row = 0; row < Rows; ++row) {
    Vec highest = hn::Load(kFloats, end + row * kLanes);
    HWY_UNROLL(8)
    for (int offset = 0; offset < Offsets; ++offset) {
      hn::Store(sums[row][offset], kFloats, scores + offset * kEntry + row * kLanes);
      highest = hn::Max(highest, sums[row][offset]);
    }
    hn::Store(highest, kFloats, end + row * kLanes);
  }
}

template <int Rows, bool Slides>
HWY_NOINLINE void mix_tile(const Stencil& stencil, const float* values, int64_t ahead,
                           float* output) {
  Vec sums[Rows][kChannelGroup];
  HWY_UNROLL(8)
  for (int row = 0; row < Rows; ++row) {
    HWY_UNROLL(8)
    for (int channel = 0; channel < kChannelGroup; ++channel) {
      sums[row][channel] = hn::Load(kFloats, output + channel * kEntry + row * kLanes);
    }
  }
  const WindowLoader<Slides> load_values(stencil.starts);
  const int64_t stride = stencil.channel_stride;
  const float* scores = stencil.scores;
  for (int64_t key_row = 0; key_row < stencil.key_rows; ++key_row) {
    HWY_UNROLL(8)
    for (int channel = 0; channel < kChannelGroup; ++channel) {
      hwy::Prefetch(values + ahead + channel * stride);
      hwy::Prefetch(values + ahead + channel * stride + kMaxLanes);
    }
    for (const float* value = values; value < values + stencil.offsets; ++value, scores += kEntry) {
      Vec weights[Rows];
      HWY_UNROLL(8)
      for (int row = 0; row < Rows; ++row) {
        weights[row] = hn::Load(kFloats, scores + row * kLanes);
      }
      HWY_UNROLL(8)
      for (int channel = 0; channel < kChannelGroup; ++channel) {
        const Vec loaded = load_values(value + channel * stride);
        HWY_UNROLL(8)
        for (int row = 0; row < Rows; ++row) {
          sums[row][channel] = hn::MulAdd(weights[row], loaded, sums[row][channel]);
        }
      }
    }
    values += stencil.channels * stride;
  }
  HWY_UNROLL(8)
  for (int row = 0; row < Rows; ++row) {
    HWY_UNROLL(8)
    for (int channel = 0; channel < kChannelGroup; ++channel) {
      hn::Store(sums[row][channel], kFloats, output + channel * kEntry + row * kLanes);
    }
  }
}

template <bool Slides>
void score_rows(int64_t rows, const Stencil& stencil) {
  const int64_t row_stride = stencil.channels * stencil.channel_stride;
  const int64_t parts = ceil_div(stencil.offsets, kGroupOffsets);
  const int64_t most = ceil_div(stencil.offsets, parts);
  for (int64_t key_row = 0; key_row < stencil.key_rows; ++key_row) {
    const float* keys = stencil.tokens + key_row * row_stride;
    float* scores = stencil.scores + key_row * stencil.offsets * kEntry;
    const float* ahead = keys + row_stride;  // Each part asks for one line of the next row.
    for (int64_t first = 0; first < stencil.offsets; first += most, ahead += kMaxLanes) {
      with_constant<kGroupRows>(rows, [&](auto row_count) {
        with_constant<kGroupOffsets>(std::min(most, stencil.offsets - first), [&](auto count) {
          score_tile<decltype(row_count)::value, decltype(count)::value, Slides>(
              stencil, keys + first, ahead, scores + first * kEntry);
        });
      });
    }
  }
}

template <bool Slides>
void mix_rows(int64_t rows, const Stencil& stencil) {
  constexpr int64_t kLead = 2 * kChannelGroup;
  for (int64_t first = 0; first < stencil.channels; first += kChannelGroup) {
    // Past the last channel, it asks for the rows of values that the next stencil starts with.
    const int64_t rows_ahead = first + kLead < stencil.channels ? 0 : stencil.key_rows - 1;
    const int64_t ahead = (kLead + rows_ahead * stencil.channels) * stencil.channel_stride;
    with_constant<kGroupRows>(rows, [&](auto count) {
      mix_tile<decltype(count)::value, Slides>(stencil,
                                               stencil.tokens + first * stencil.channel_stride,
                                               ahead, stencil.channels_of_rows + first * kEntry);
    });
  }
}

}  // namespace headscope::neighborhood::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
