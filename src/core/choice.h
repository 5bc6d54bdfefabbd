#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/fail.h"
#include "core/numbers.h"
#include "core/text.h"

namespace headscope {

/// The one of `choices` that `text` names, in any case and with dashes for underscores.
[[nodiscard]] inline std::string parse_choice(std::string_view option, std::string_view text,
                                              const std::vector<std::string_view>& choices) {
  std::string plain(trim(normalize_typed(text)));
  replace_all(plain, "-", "_");
  if (!contains(choices, plain)) {
    fail("{}='{}' is unknown; choose from {}", option, excerpt(text), fmt::join(choices, ", "));
  }
  return plain;
}

}  // namespace headscope
