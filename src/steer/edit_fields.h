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
               std::optional<double> Edit::*, std::optional<int> Edit::*>
      member;

  [[nodiscard]] Json get(const Edit& edit) const;

  /// Throws Json::exception for a value of the wrong type.
  void set(Edit& edit, const Json& value) const;
};

[[nodiscard]] std::vector<EditField> fields_of(EditKind kind);

[[nodiscard]] inline std::string_view name_of(EditKind kind) {
  return kEditNames.at(static_cast<size_t>(kind));
}

[[nodiscard]] inline bool takes_source(EditKind kind) {
  return kind == EditKind::kTransfer || kind == EditKind::kFreeze;
}

/// Which of the source's tensors an edit takes. A freeze takes the map.
struct Use {
  bool q = false;
  bool k = false;
  bool v = false;
  bool map = false;

  [[nodiscard]] static Use of(const Edit& edit);
};

}  // namespace headscope
