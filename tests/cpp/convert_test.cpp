#include "core/convert.h"

#include <cmath>

#include "support.h"

namespace headscope::testing {
namespace {

struct Format {
  DType dtype;
  int fraction_bits;
  int bias;

  /// The value of some bits, from the definition of the format.
  [[nodiscard]] double decode(uint16_t bits) const {
    const int exponent = (bits & 0x7FFF) >> fraction_bits;
    const int fraction = bits & ((1 << fraction_bits) - 1);
    double value = std::ldexp(fraction, 1 - bias - fraction_bits);
    if (exponent > 0) {
      value = std::ldexp(fraction + (1 << fraction_bits), exponent - bias - fraction_bits);
    }
    if (exponent == 2 * bias + 1) value = fraction == 0 ? INFINITY : NAN;
    return (bits & 0x8000) != 0 ? -value : value;
  }

  [[nodiscard]] uint16_t encode(float value) const {
    uint16_t bits = 0;
    store_floats({&value, 1}, dtype, reinterpret_cast<std::byte*>(&bits));
    return bits;
  }
};

constexpr std::array kFormats = {Format{DType::kFloat16, 10, 15}, Format{DType::kBFloat16, 7, 127}};

TEST(Convert, ReadsAndWritesEverySixteenBitValue) {
  for (const Format& format : kFormats) {
    for (int pattern = 0; pattern <= 0xFFFF; ++pattern) {
      const auto bits = static_cast<uint16_t>(pattern);
      const double value = load_double(reinterpret_cast<const std::byte*>(&bits), format.dtype);
      const uint16_t again = format.encode(static_cast<float>(value));
      if (std::isnan(format.decode(bits))) {
        ASSERT_TRUE(std::isnan(value) && std::isnan(format.decode(again))) << pattern;
      } else {
        ASSERT_EQ(value, format.decode(bits));
        ASSERT_EQ(again, bits);
      }
    }
  }
}

TEST(Convert, RoundsToNearestAndTiesToEven) {
  for (const Format& format : kFormats) {
    for (uint16_t low = 0; std::isfinite(format.decode(low + 1)); ++low) {
      const auto tie = static_cast<float>((format.decode(low) + format.decode(low + 1)) / 2);
      ASSERT_EQ(format.encode(tie), low + low % 2);
      ASSERT_EQ(format.encode(std::nextafter(tie, 0.0F)), low);
      ASSERT_EQ(format.encode(std::nextafter(tie, INFINITY)), low + 1);
    }
  }
  EXPECT_TRUE(std::isinf(kFormats[0].decode(kFormats[0].encode(70000))));
}

}  // namespace
}  // namespace headscope::testing
