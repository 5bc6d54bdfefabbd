// Highway 1.0 has no scalar conversions, and its vector ones lose NaN and infinity on some
// targets. These are free of branches so that the compiler vectorises them.
#include "core/convert.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <stdexcept>

namespace headscope {
namespace {

constexpr uint32_t kSignBit = 0x80000000U;
constexpr uint32_t kExponentBits = 0x7F800000U;
constexpr uint32_t kHalfBiasGap = (127U - 15U) << 23;
constexpr float kSmallestNormalHalf = 0x1p-14F;

uint32_t select_bits(bool condition, uint32_t if_true, uint32_t if_false) {
  const uint32_t mask = 0U - static_cast<uint32_t>(condition);
  return (if_true & mask) | (if_false & ~mask);
}

float from_float16(uint16_t half) {
  const uint32_t magnitude = half & 0x7FFFU;
  const uint32_t normal = (magnitude << 13) + kHalfBiasGap;
  const float subnormal = static_cast<float>(static_cast<int32_t>(magnitude)) * 0x1p-24F;
  uint32_t bits = select_bits(magnitude < 0x0400U, std::bit_cast<uint32_t>(subnormal), normal);
  bits = select_bits(magnitude >= 0x7C00U, bits | kExponentBits, bits);
  return std::bit_cast<float>(bits | ((half & 0x8000U) << 16));
}

uint16_t to_float16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  const uint32_t magnitude = bits & ~kSignBit;
  const uint32_t normal = (magnitude - kHalfBiasGap + 0x0FFFU + ((magnitude >> 13) & 1U)) >> 13;
  // Adding 0.5 leaves the value, rounded to a multiple of 2^-24, in the low bits.
  const uint32_t subnormal = std::bit_cast<uint32_t>(std::abs(value) + 0.5F) & 0x07FFU;
  const bool is_subnormal = magnitude < std::bit_cast<uint32_t>(kSmallestNormalHalf);
  uint32_t half = select_bits(is_subnormal, subnormal, std::min(normal, 0x7C00U));
  half = select_bits(magnitude > kExponentBits, 0x7E00U, half);
  return static_cast<uint16_t>(half | ((bits & kSignBit) >> 16));
}

float from_bfloat16(uint16_t half) {
  return std::bit_cast<float>(uint32_t{half} << 16);
}

uint16_t to_bfloat16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  const uint32_t rounded = (bits + 0x7FFFU + ((bits >> 16) & 1U)) >> 16;
  return static_cast<uint16_t>(select_bits((bits & ~kSignBit) > kExponentBits, 0x7FC0U, rounded));
}

float from_float64(double value) {
  constexpr double kLargest = std::numeric_limits<float>::max();
  return static_cast<float>(std::isfinite(value) ? std::clamp(value, -kLargest, kLargest) : value);
}

float from_bool(uint8_t value) {
  return static_cast<float>(static_cast<int>(value != 0));
}

template <typename From, typename To>
To cast(From value) {
  return static_cast<To>(value);
}

template <typename T>
T load_unaligned(const std::byte* source) {
  T value;
  std::memcpy(&value, source, sizeof(T));
  return value;
}

template <typename T, float (*Decode)(T)>
void load_as(const std::byte* source, int64_t stride, std::span<float> values) {
  constexpr int64_t kSize = sizeof(T);
  const int64_t count = std::ssize(values);
  if (stride == 1) {
    for (int64_t i = 0; i < count; ++i) {
      values[i] = Decode(load_unaligned<T>(source + i * kSize));
    }
    return;
  }
  for (int64_t i = 0; i < count; ++i) {
    values[i] = Decode(load_unaligned<T>(source + i * stride * kSize));
  }
}

template <typename T, T (*Encode)(float)>
void store_as(std::span<const float> values, std::byte* destination) {
  for (size_t i = 0; i < values.size(); ++i) {
    const T encoded = Encode(values[i]);
    std::memcpy(destination + i * sizeof(T), &encoded, sizeof(T));
  }
}

}  // namespace

void load_floats(const std::byte* source, DType dtype, int64_t stride, std::span<float> values) {
  switch (dtype) {
    case DType::kBool: return load_as<uint8_t, from_bool>(source, stride, values);
    case DType::kInt32: return load_as<int32_t, cast<int32_t, float>>(source, stride, values);
    case DType::kFloat16: return load_as<uint16_t, from_float16>(source, stride, values);
    case DType::kBFloat16: return load_as<uint16_t, from_bfloat16>(source, stride, values);
    case DType::kFloat32: return load_as<float, cast<float, float>>(source, stride, values);
    case DType::kFloat64: return load_as<double, from_float64>(source, stride, values);
  }
}

void store_floats(std::span<const float> values, DType dtype, std::byte* destination) {
  switch (dtype) {
    case DType::kFloat16: return store_as<uint16_t, to_float16>(values, destination);
    case DType::kBFloat16: return store_as<uint16_t, to_bfloat16>(values, destination);
    case DType::kFloat32: return store_as<float, cast<float, float>>(values, destination);
    case DType::kFloat64: return store_as<double, cast<float, double>>(values, destination);
    case DType::kBool:
    case DType::kInt32: throw std::logic_error("store_floats needs a floating dtype");
  }
}

double load_double(const std::byte* source, DType dtype) {
  if (dtype == DType::kFloat64) return load_unaligned<double>(source);
  float value = 0;
  load_floats(source, dtype, 1, {&value, 1});
  return value;
}

bool all_finite(std::span<const float> values) {
  // Only an exponent of all ones carries into the sign bit.
  uint32_t carries = 0;
  for (const float value : values) {
    carries |= (std::bit_cast<uint32_t>(value) & kExponentBits) + (1U << 23);
  }
  return (carries & kSignBit) == 0;
}

Tensor convert(const Tensor& tensor, DType dtype, float factor) {
  Tensor floats(DType::kFloat32, tensor.shape());
  load_floats(tensor.data(), tensor.dtype(), 1, floats.values<float>());
  for (float& value : floats.values<float>()) {
    value *= factor;
  }
  if (dtype == DType::kFloat32) return floats;
  Tensor result(dtype, tensor.shape());
  store_floats(floats.values<const float>(), dtype, result.data());
  return result;
}

}  // namespace headscope
