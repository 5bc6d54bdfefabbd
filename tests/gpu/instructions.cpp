// The warp's instructions, after the PTX manual's "Matrix Fragments for mma.m16n8k16" and
// "ldmatrix". There, a lane's group is lane / 4, and its place in the group lane % 4.
#include <bit>
#include <cmath>
#include <cstring>
#include <vector>

#include "emulator.h"

namespace headscope::emulator {
namespace {

uint16_t half_of(uint32_t pair, int which) {
  return static_cast<uint16_t>(pair >> 16 * which);
}

float widen_float16(uint16_t bits) {
  const int exponent = bits >> 10 & 31;
  const int fraction = bits & 1023;
  float value = std::ldexp(static_cast<float>(fraction + 1024), exponent - 25);
  if (exponent == 0) value = std::ldexp(static_cast<float>(fraction), -24);
  if (exponent == 31) value = fraction == 0 ? INFINITY : NAN;
  return bits >> 15 != 0 ? -value : value;
}

const std::vector<float> kFloat16Values = [] {
  std::vector<float> values;
  for (int bits = 0; bits < 1 << 16; ++bits) {
    values.push_back(widen_float16(bits));
  }
  return values;
}();

void perform_shuffle(Warp& warp) {
  for (int lane = 0; lane < 32; ++lane) {
    warp[lane].b[1] = warp[lane ^ warp[lane].lane_mask].b[0];
  }
}

void perform_load(Warp& warp) {
  const bool transposed = warp[0].kind == Collective::kLoadTransposed;
  for (int matrix = 0; matrix < 4; ++matrix) {
    const auto element = [&](int row, int column) -> uint32_t {
      return transposed ? warp[8 * matrix + column].row[row] : warp[8 * matrix + row].row[column];
    };
    for (int lane = 0; lane < 32; ++lane) {
      const int column = lane % 4 * 2;
      warp[lane].a[matrix] = element(lane / 4, column) | element(lane / 4, column + 1) << 16;
    }
  }
}

void perform_multiply(Warp& warp) {
  ++headscope_counters.products;
  std::array<std::array<float, 16>, 16> a{};
  std::array<std::array<float, 8>, 16> b{};
  for (int lane = 0; lane < 32; ++lane) {
    const Exchange& own = warp[lane];
    for (int i = 0; i < 8; ++i) {
      const int row = lane / 4 + (i % 4 < 2 ? 0 : 8);
      const int column = lane % 4 * 2 + i % 2 + (i < 4 ? 0 : 8);
      a[row][column] = widen(own.dtype, half_of(own.a[i / 2], i % 2));
    }
    for (int i = 0; i < 4; ++i) {
      const int row = lane % 4 * 2 + i % 2 + (i < 2 ? 0 : 8);
      b[row][lane / 4] = widen(own.dtype, half_of(own.b[i / 2], i % 2));
    }
  }
  std::array<std::array<float, 8>, 16> product{};
  for (int row = 0; row < 16; ++row) {
    for (int inner = 0; inner < 16; ++inner) {
      for (int column = 0; column < 8; ++column) {
        product[row][column] += a[row][inner] * b[inner][column];
      }
    }
  }
  for (int lane = 0; lane < 32; ++lane) {
    for (int i = 0; i < 4; ++i) {
      warp[lane].c[i] += product[lane / 4 + i / 2 * 8][lane % 4 * 2 + i % 2];
    }
  }
}

}  // namespace

uint32_t shuffle_xor(uint32_t value, int lane_mask) {
  const Exchange own = {.kind = Collective::kShuffle, .lane_mask = lane_mask, .b = {value}};
  return collective(own, perform_shuffle).b[1];
}

std::array<uint32_t, 4> load_matrices(const uint16_t* row, bool transposed) {
  require(reinterpret_cast<uintptr_t>(row) % 16 == 0, "a matrix's row must be aligned to 16 bytes");
  const Collective kind = transposed ? Collective::kLoadTransposed : Collective::kLoad;
  return collective({.kind = kind, .row = row}, perform_load).a;
}

std::array<float, 4> multiply_add(DType dtype, const std::array<uint32_t, 4>& a,
                                  const std::array<uint32_t, 2>& b, const std::array<float, 4>& c) {
  const Exchange own = {.kind = Collective::kMultiply, .dtype = dtype, .a = a, .b = b, .c = c};
  return collective(own, perform_multiply).c;
}

float widen(DType dtype, uint16_t bits) {
  if (dtype == DType::kFloat16) return kFloat16Values[bits];
  return std::bit_cast<float>(uint32_t{bits} << 16);
}

uint16_t round_to(DType dtype, float value) {
  if (std::isnan(value)) return 0x7FFF;
  const auto bits = std::bit_cast<uint32_t>(value);
  if (dtype == DType::kBFloat16) return (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
  const uint32_t sign = bits >> 16 & 0x8000;
  if (std::abs(value) >= 65520) return sign | 0x7C00;
  const int exponent = std::max(std::ilogb(value), -14);
  const auto steps = static_cast<int>(std::nearbyint(std::ldexp(std::abs(value), 10 - exponent)));
  return sign | (((exponent + 14) << 10) + steps);
}

}  // namespace headscope::emulator
