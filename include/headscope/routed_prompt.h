#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "headscope/edits.h"

/// Prompts that say where, when and how strongly their phrases act; see docs/routing.md.
namespace headscope {

struct RoutedPhrase {
  size_t begin = 0;  ///< Bytes of the plain prompt.
  size_t end = 0;
  double weight = 1;
  std::optional<std::array<double, 2>> frames = {};
  std::optional<std::array<double, 2>> seconds = {};
  std::string region = {};  ///< As it is spelled among the known ones.
};

struct RoutedPrompt {
  std::string plain;                  ///< What the text encoder gets.
  std::vector<RoutedPhrase> phrases;  ///< In the order in which they begin.
};

inline constexpr size_t kLongestRoutedPrompt = 200'000;  ///< Bytes.

/// Throws UsageError, which quotes the place, for what is mistyped or ambiguous.
[[nodiscard]] RoutedPrompt parse_routed_prompt(std::string_view text,
                                               const std::vector<std::string>& regions = {});

}  // namespace headscope
