#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

/// Every parser, for libFuzzer and for the seeded pass among the tests. A target may throw Error,
/// and nothing else.
namespace headscope::testing {

struct FuzzTarget {
  std::string_view name;
  std::vector<std::string> (*seeds)();

  /// `scratch` is a folder that it may write in.
  void (*run)(std::string_view input, const std::filesystem::path& scratch);
};

[[nodiscard]] const std::vector<FuzzTarget>& fuzz_targets();

}  // namespace headscope::testing
