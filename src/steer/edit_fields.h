#pragma once

#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "headscope/edits.h"
#include "store/json.h"

/// The fields of an edit that are plain text or numbers, by name.
namespace headscope {

struct EditField {
  std::string_view name;
  std::variant<std::string Edit::*, std::optional<std::string> Edit::*, double Edit::*,
               std::optional<double> Edit::*, std::optional<int> Edit::*,
               std::optional<std::array<double, 2>> Edit::*>
      member;

  [[nodiscard]] Json get(const Edit& edit) const;

  /// Throws Json::exception for a value of the wrong type.
  void set(Edit& edit, const Json& value) const;
};

[[nodiscard]] std::vector<EditField> fields_of(EditKind kind);

[[nodiscard]] inline std::string_view name_of(EditKind kind) {
  return kEditNames.at(static_cast<size_t>(kind));
}

[[nodiscard]] bool takes_source(EditKind kind);

}  // namespace headscope
