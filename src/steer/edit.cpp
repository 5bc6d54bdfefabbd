#include "core/choice.h"
#include "core/numbers.h"
#include "headscope/selectors.h"
#include "steer/effect.h"
#include "steer/references.h"

namespace headscope {
namespace {

template <typename Value>
Json to_json_value(const Value& value) {
  return value;
}

/// JSON has no infinity.
Json to_json_value(const std::array<double, 2>& range) {
  return {range[0], std::isinf(range[1]) ? Json() : Json(range[1])};
}

template <typename Value>
Json to_json_value(const std::optional<Value>& value) {
  return value ? to_json_value(*value) : Json();
}

void read_value(const Json& json, double& value) {
  json.get_to(value);
}

void read_value(const Json& json, int& value) {
  const std::optional<int> number =
      parse_index(json.is_number() ? fmt::format("{}", json.get<double>()) : "");
  if (!number) fail("it must be a whole number from 0");
  value = *number;
}

void read_value(const Json& json, std::array<double, 2>& range) {
  if (!json.is_array() || json.size() != 2) fail("it must be [start, end], with null for no end");
  range = {json[0].get<double>(), json[1].is_null() ? kInfinity : json[1].get<double>()};
}

/// A number or a list is taken as the text that would be typed for it.
void read_value(const Json& json, std::string& value) {
  if (!json.is_array()) {
    value = json.is_number() ? json.dump() : json.get<std::string>();
    return;
  }
  std::vector<std::string> items(json.size());
  bool has_pairs = false;
  for (size_t i = 0; i < items.size(); ++i) {
    read_value(json[i], items[i]);
    has_pairs = has_pairs || items[i].find_first_of(",:") != std::string::npos;
  }
  value = fmt::format("{}", fmt::join(items, has_pairs ? "|" : ","));
}

template <typename Value>
void read_value(const Json& json, std::optional<Value>& value) {
  value.reset();
  if (!json.is_null()) read_value(json, value.emplace());
}

std::string describe_value(const Json& value) {
  if (value.is_string()) return excerpt(value.get<std::string>());
  if (value.is_array()) return describe_value(value[0]) + "-" + describe_value(value[1]);
  return value.is_null() ? "" : fmt::format("{:g}", value.get<double>());
}

/// The first few entries. Of a pasted table or list, only the heads count.
std::string describe_targets(const std::string& text) {
  std::vector<std::string> entries;
  for (const std::string_view entry : split(text, "|\r\n")) {
    entries.emplace_back(entry);
  }
  const bool is_typed = text.find_first_not_of("0123456789al:,;-| \t\r\n") == std::string::npos;
  try {
    const Targets pasted = is_typed ? Targets() : Targets(text);
    if (!is_typed) entries.clear();
    for (const Targets::Entry& entry : pasted.entries()) {
      entries.push_back(entry.text);
    }
  } catch (const UsageError&) {
    return "'" + excerpt(text, 20) + "'";  // The message that follows says what is wrong.
  }
  return excerpt(fmt::format("{}", fmt::join(entries, " | ")));
}

}  // namespace

Json EditField::get(const Edit& edit) const {
  return std::visit([&](auto field) { return to_json_value(edit.*field); }, member);
}

void EditField::set(Edit& edit, const Json& value) const {
  const bool means_default = name == "source_step" && value == "same";
  std::visit([&](auto field) { read_value(means_default ? Json() : value, edit.*field); }, member);
}

void Edit::validate() const {
  if (kind == EditKind::kReference) {
    static_cast<void>(Reference(*this));
    return;
  }
  static_cast<void>(Timing(*this));
  EditScope scope(*this);
  static_cast<void>(parse_effect(*this, scope));
}

std::string Edit::describe() const {
  std::vector<std::string> options;
  for (const EditField& field : fields_of(kind)) {
    const Json value = field.get(*this);
    if (field.name == "targets" || value == field.get({})) continue;
    options.push_back(fmt::format("{}={}", field.name, describe_value(value)));
  }
  if (kind == EditKind::kPatch && !source) options.emplace_back("with the mean");
  if (zone) options.emplace_back("in a zone");
  if (mask) options.emplace_back("with a mask");
  std::string text(name_of(kind));
  const bool is_for_all = kind == EditKind::kRoute && targets.empty();
  if (kind != EditKind::kReference && !is_for_all) text += " " + describe_targets(targets);
  return options.empty() ? text : fmt::format("{} ({})", text, fmt::join(options, ", "));
}

}  // namespace headscope
