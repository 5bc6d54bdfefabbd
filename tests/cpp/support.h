#pragma once

#include <gtest/gtest.h>

#include <filesystem>
#include <functional>
#include <random>
#include <string_view>

#include "headscope/headscope.h"

namespace headscope::testing {

inline constexpr double kTolerance = 1e-4;

/// An output in 16 bits may round to the neighbour of the reference's.
inline double output_tolerance(DType dtype) {
  if (dtype == DType::kBFloat16) return 0x1p-7;
  return dtype == DType::kFloat16 ? 0x1p-10 : kTolerance;
}

[[nodiscard]] Tensor random_normal(const Shape& shape, std::mt19937& random,
                                   DType dtype = DType::kFloat32);

/// Equal to within `tolerance`, relative above 1. NaN is equal to NaN and to nothing else.
[[nodiscard]] ::testing::AssertionResult is_close(const Tensor& actual, const Tensor& expected,
                                                  double tolerance = kTolerance);

[[nodiscard]] ::testing::AssertionResult has_same_bits(const Tensor& actual,
                                                       const Tensor& expected);

void expect_close(const Profile& actual, const Profile& expected);
void expect_same_bits(const Profile& actual, const Profile& expected);

/// Expects an Error whose message contains `words`.
void expect_error(const std::function<void()>& action, std::string_view words);

/// Runs `check` with the CPU engine limited to each instruction set of this machine in turn.
void for_each_instruction_set(const std::function<void()>& check);

/// For bfloat16, runs `check` with each pair unit of this machine, the emulated one, and none.
void for_each_pair_unit(DType dtype, const std::function<void()>& check);

inline constexpr const char* kNoGoldens =
    "no reference data; set HEADSCOPE_REFERENCE_DATA to its folder";

[[nodiscard]] std::optional<std::filesystem::path> golden_folder();

[[nodiscard]] std::filesystem::path fixture(std::string_view name);
[[nodiscard]] std::string read_file(const std::filesystem::path& path);
void write_file(const std::filesystem::path& path, std::string_view bytes);

class TemporaryFolder {
 public:
  TemporaryFolder();
  ~TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

}  // namespace headscope::testing
