#include "support.h"

#include <hwy/targets.h>

#include <cmath>
#include <cstring>
#include <fstream>
#include <sstream>

#include "core/convert.h"
#include "kernels/cpu/pairs.h"

namespace headscope::testing {

Tensor random_normal(const Shape& shape, std::mt19937& random, DType dtype) {
  const Tensor tensor(DType::kFloat32, shape);
  std::normal_distribution<float> normal;
  for (float& value : tensor.values<float>()) {
    value = normal(random);
  }
  return convert(tensor, dtype);
}

::testing::AssertionResult is_close(const Tensor& actual, const Tensor& expected,
                                    double tolerance) {
  if (actual.shape() != expected.shape()) {
    return ::testing::AssertionFailure() << "shape " << format_shape(actual.shape()) << ", not "
                                         << format_shape(expected.shape());
  }
  for (int64_t i = 0; i < actual.size(); ++i) {
    const double got = load_double(actual.data() + i * size_of(actual.dtype()), actual.dtype());
    const double want =
        load_double(expected.data() + i * size_of(expected.dtype()), expected.dtype());
    const bool close = std::abs(got - want) <= tolerance * std::max(1.0, std::abs(want));
    if (!close && !(std::isnan(got) && std::isnan(want))) {
      return ::testing::AssertionFailure()
             << "element " << i << " of " << format_shape(actual.shape()) << " is " << got
             << ", not " << want;
    }
  }
  return ::testing::AssertionSuccess();
}

::testing::AssertionResult has_same_bits(const Tensor& actual, const Tensor& expected) {
  const bool same = actual.shape() == expected.shape() && actual.dtype() == expected.dtype() &&
                    std::memcmp(actual.data(), expected.data(), actual.byte_size()) == 0;
  return same ? ::testing::AssertionSuccess() : ::testing::AssertionFailure() << "the bits differ";
}

void expect_close(const Profile& actual, const Profile& expected) {
  EXPECT_EQ(actual.heads, expected.heads);
  EXPECT_EQ(actual.non_finite, expected.non_finite);
  EXPECT_TRUE(is_close(actual.metrics, expected.metrics)) << "metrics";
  EXPECT_TRUE(is_close(actual.query_map, expected.query_map)) << "query map";
  // Scaled so that uniform is 1: against raw shares, 1e-4 would let a wrong map through.
  const auto keys = static_cast<float>(expected.key_map.shape().back());
  EXPECT_TRUE(is_close(convert(actual.key_map, DType::kFloat32, keys),
                       convert(expected.key_map, DType::kFloat32, keys)))
      << "key map";
  ASSERT_EQ(actual.probes.size(), expected.probes.size());
  for (const auto& [name, map] : expected.probes) {
    EXPECT_TRUE(is_close(actual.probes.at(name), map)) << "probe " << name;
  }
}

void expect_same_bits(const Profile& actual, const Profile& expected) {
  EXPECT_TRUE(has_same_bits(actual.metrics, expected.metrics));
  EXPECT_TRUE(has_same_bits(actual.key_map, expected.key_map));
  EXPECT_TRUE(has_same_bits(actual.query_map, expected.query_map));
}

void expect_error(const std::function<void()>& action, std::string_view words) {
  try {
    action();
    ADD_FAILURE() << "no error; expected one with: " << words;
  } catch (const Error& error) {
    EXPECT_NE(std::string_view(error.what()).find(words), std::string_view::npos) << error.what();
  }
}

void for_each_instruction_set(const std::function<void()>& check) {
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    // The library leaves out the targets with sizeless vectors.
    if (cpu_instruction_set() != hwy::TargetName(target)) {
      EXPECT_FALSE(HWY_ARCH_X86) << hwy::TargetName(target) << " was not chosen";
      continue;
    }
    SCOPED_TRACE(cpu_instruction_set());
    check();
  }
  hwy::SetSupportedTargetsForTest(0);
}

void for_each_pair_unit(DType dtype, const std::function<void()>& check) {
  using enum cpu::PairUnit;
  if (dtype != DType::kBFloat16) return check();
  const cpu::PairUnit fastest = cpu::pair_unit();
  for (const cpu::PairUnit unit : {kNone, kEmulated, kAvx512, kAmx}) {
    if (!cpu::is_supported(unit)) continue;
    SCOPED_TRACE("pair unit " + std::to_string(static_cast<int>(unit)));
    cpu::pair_unit() = unit;
    check();
  }
  cpu::pair_unit() = fastest;
}

std::optional<std::filesystem::path> golden_folder() {
  for (const char* root : {static_cast<const char*>(std::getenv("HEADSCOPE_REFERENCE_DATA")),
                           HEADSCOPE_SOURCE_DIR "/../shared"}) {
    if (root == nullptr) continue;
    std::filesystem::path folder = std::filesystem::path(root) / "golden";
    if (std::filesystem::exists(folder)) return folder;
  }
  return std::nullopt;
}

std::filesystem::path fixture(std::string_view name) {
  return std::filesystem::path(HEADSCOPE_SOURCE_DIR) / "tests" / "fixtures" / name;
}

std::string read_file(const std::filesystem::path& path) {
  std::ostringstream bytes;
  bytes << std::ifstream(path, std::ios::binary).rdbuf();
  return bytes.str();
}

void write_file(const std::filesystem::path& path, std::string_view bytes) {
  std::ofstream(path, std::ios::binary) << bytes;
}

TemporaryFolder::TemporaryFolder()
    : path_(std::filesystem::temp_directory_path() /
            ("headscope-test-" + std::to_string(std::random_device()()))) {
  std::filesystem::create_directory(path_);
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

}  // namespace headscope::testing
