// The matrix product of pairs (pairs.h), for each unit. `multiply` gives 16 rows of a panel:
// result[row] = sum over i of tiles[row][i] . panel[i], where the dot sums a pair's two products.
// `tiles[n]` is the address of the nth tile along the inner axis.
//
// The instructions are written as assembly, so that the code around them needs no target of its
// own.
#if defined(HEADSCOPE_PAIRS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef HEADSCOPE_PAIRS_INL_H
#undef HEADSCOPE_PAIRS_INL_H
#else
#define HEADSCOPE_PAIRS_INL_H
#endif

#include <algorithm>
#include <array>

#include "kernels/cpu/pairs.h"
#include "kernels/cpu/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace headscope::cpu::HWY_NAMESPACE {

inline constexpr hn::RebindToUnsigned<Floats> kBits;

/// Rounds both to bfloat16. They must be finite.
HWY_INLINE Vec pairs_of(Vec first, Vec second) {
  const auto half = hn::Set(kBits, 0x8000);
  const auto low = hn::ShiftRight<16>(hn::Add(hn::BitCast(kBits, first), half));
  const auto high = hn::Add(hn::BitCast(kBits, second), half);
  return hn::BitCast(kFloats, hn::OrAnd(low, high, hn::Set(kBits, 0xFFFF0000)));
}

/// The probabilities of a panel, paired by keys and padded with zeros to whole tiles.
inline void pair_up(const float* HWY_RESTRICT probabilities, int64_t keys,
                    float* HWY_RESTRICT pairs) {
  for (int64_t pair = 0; pair < keys / 2; ++pair) {
    for (int64_t part = 0; part < kPanelVectors; ++part) {
      const Vec first = load(probabilities, 2 * pair, part);
      store(pairs_of(first, load(probabilities, 2 * pair + 1, part)), pairs, pair, part);
    }
  }
  std::fill(pairs + keys / 2 * kPanelWidth, pairs + pair_depth(keys) * kPanelWidth, 0.0F);
  if (keys % 2 == 0) return;
  for (int64_t part = 0; part < kPanelVectors; ++part) {
    store(pairs_of(load(probabilities, keys - 1, part), zero()), pairs, keys / 2, part);
  }
}

/// scores = sums * scale, for the 16 rows that a unit gives. The two may be one buffer.
HWY_INLINE void scale_sums(const float* sums, Vec scale, float* scores) {
  for (int64_t i = 0; i < kPairTileRows * kPanelWidth; i += kLanes) {
    hn::Store(hn::Mul(hn::Load(kFloats, sums + i), scale), kFloats, scores + i);
  }
}

/// output = output * decay + sums, for the 16 rows that a unit gives.
HWY_INLINE void add_decayed(const float* sums, const float* decay, float* output) {
  for (int64_t row = 0; row < kPairTileRows; ++row) {
    for (int64_t part = 0; part < kPanelVectors; ++part) {
      const Vec sum = load(sums, row, part);
      store(hn::MulAdd(load(output, row, part), load(decay, 0, part), sum), output, row, part);
    }
  }
}

struct AdjacentTiles {
  const float* first;

  const float* operator[](int64_t tile) const { return first + tile * kPairTileSize; }
};

/// As `multiply_tile`, with `Dot::add` in the place of its multiply-add.
template <typename Dot>
struct VectorUnit {
  template <typename Tiles>
  static void multiply(Tiles tiles, const float* panel, int64_t depth, float* result) {
    for (int64_t row = 0; row < kPairTileRows; row += kTileRows) {
      multiply_rows(tiles, row, panel, depth, result + row * kPanelWidth);
    }
  }

  template <typename Tiles>
  static HWY_NOINLINE void multiply_rows(Tiles tiles, int64_t first_row,
                                         const float* HWY_RESTRICT panel, int64_t depth,
                                         float* HWY_RESTRICT result) {
    RegisterTile sums;
    clear_tile(sums);
    for (int64_t first = 0; first < depth; first += kPairTileDepth) {
      const float* pairs = tiles[first / kPairTileDepth] + first_row * kPairTileDepth;
      for (int64_t i = 0; i < kPairTileDepth; ++i) {
        prefetch_to_l2(pairs + 2 * kPrefetchFloats + i * kTileRows);
        HWY_UNROLL(8)
        for (int64_t row = 0; row < kTileRows; ++row) {
          const Vec pair = splat(pairs[row * kPairTileDepth + i]);
          HWY_UNROLL(3)
          for (int64_t part = 0; part < kPanelVectors; ++part) {
            sums[row][part] = Dot::add(pair, load(panel, first + i, part), sums[row][part]);
          }
        }
      }
    }
    store_tile(sums, result);
  }
};

struct EmulatedDot {
  static HWY_INLINE Vec add(Vec a, Vec b, Vec sum) {
    return hn::MulAdd(first_of(a), first_of(b), hn::MulAdd(second_of(a), second_of(b), sum));
  }

  static HWY_INLINE Vec first_of(Vec pairs) {
    return hn::BitCast(kFloats, hn::ShiftLeft<16>(hn::BitCast(kBits, pairs)));
  }

  static HWY_INLINE Vec second_of(Vec pairs) {
    return hn::BitCast(kFloats, hn::And(hn::BitCast(kBits, pairs), hn::Set(kBits, 0xFFFF0000)));
  }
};

#if HEADSCOPE_HAS_PAIR_UNITS && HWY_TARGET <= HWY_AVX3

struct Avx512Dot {
  static HWY_INLINE Vec add(Vec a, Vec b, Vec sum) {
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
    return sum;
  }
};

/// Its thread has the tile registers while it lives. Registers 0 to 2 sum the panel's three
/// vectors, 3 holds a tile of k or v, and 4 to 6 hold the panel.
class AmxUnit {
 public:
  AmxUnit() {
    struct alignas(64) Configuration {
      std::array<uint8_t, 16> palette = {1};
      std::array<uint16_t, 16> row_bytes = {64, 64, 64, 64, 64, 64, 64};
      std::array<uint8_t, 16> rows = {16, 16, 16, 16, 16, 16, 16};
    };
    static constexpr Configuration kConfiguration;
    asm volatile("ldtilecfg %0" : : "m"(kConfiguration));
  }
  ~AmxUnit() { asm volatile("tilerelease"); }
  AmxUnit(const AmxUnit&) = delete;
  AmxUnit& operator=(const AmxUnit&) = delete;

  template <typename Tiles>
  static void multiply(Tiles tiles, const float* panel, int64_t depth, float* result) {
    constexpr int64_t kTileStride = kPairTileDepth * sizeof(float);
    constexpr int64_t kPanelStride = kPanelWidth * sizeof(float);
    asm volatile("tilezero %tmm0; tilezero %tmm1; tilezero %tmm2");
    for (int64_t i = 0; i < depth; i += kPairTileDepth) {
      asm volatile(
          "tileloadd (%0,%1), %%tmm3;"
          "tileloadd (%2,%3), %%tmm4;"
          "tdpbf16ps %%tmm4, %%tmm3, %%tmm0;"
          "tileloadd 64(%2,%3), %%tmm5;"
          "tdpbf16ps %%tmm5, %%tmm3, %%tmm1;"
          "tileloadd 128(%2,%3), %%tmm6;"
          "tdpbf16ps %%tmm6, %%tmm3, %%tmm2"
          :
          : "r"(tiles[i / kPairTileDepth]), "r"(kTileStride), "r"(panel + i * kPanelWidth),
            "r"(kPanelStride)
          : "memory");
    }
    asm volatile(
        "tilestored %%tmm0, (%0,%1);"
        "tilestored %%tmm1, 64(%0,%1);"
        "tilestored %%tmm2, 128(%0,%1)"
        :
        : "r"(result), "r"(kPanelStride)
        : "memory");
  }
};

#endif

}  // namespace headscope::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
