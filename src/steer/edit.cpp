#include <cmath>

#include "core/choice.h"
#include "headscope/selectors.h"
#include "steer/edit_fields.h"

namespace headscope {
namespace {

template <typename Value>
Json to_json_value(const Value& value) {
  return value;
}

template <typename Value>
Json to_json_value(const std::optional<Value>& value) {
  return value ? Json(*value) : Json();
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

void validate_source(const Edit& edit) {
  const Use use = Use::of(edit);
  if (!edit.source && edit.kind == EditKind::kTransfer) fail("a transfer needs a source run");
  if (!edit.source && !edit.source_step) {
    fail("a freeze needs a source run, or a source_step= of the present run to hold");
  }
  if (!edit.source && edit.source_stage) fail("source_stage= needs a source run");
  if (std::min(edit.source_step.value_or(0), edit.source_stage.value_or(0)) < 0) {
    fail("source_step= and source_stage= count from 0");
  }
  if (edit.similarity && (use.map || !(std::abs(*edit.similarity) <= 1))) {
    fail("similarity={} must be a cosine from -1 to 1, in a transfer of q, k or v",
         *edit.similarity);
  }
  if (edit.source || edit.steps == "all") return;
  const std::vector<int> early = IndexList(edit.steps, "step").below(*edit.source_step);
  if (!early.empty()) {
    fail("step {} comes before the step {} that would be held; give steps='{}-', or a source run",
         early.front(), *edit.source_step, *edit.source_step + 1);
  }
}

}  // namespace

Json EditField::get(const Edit& edit) const {
  return std::visit([&](auto field) { return to_json_value(edit.*field); }, member);
}

void EditField::set(Edit& edit, const Json& value) const {
  const bool means_default = name == "source_step" && value == "same";
  std::visit([&](auto field) { read_value(means_default ? Json() : value, edit.*field); }, member);
}

std::vector<EditField> fields_of(EditKind kind) {
  if (kind == EditKind::kReference) {
    return {{"strength", &Edit::strength}, {"stages", &Edit::stages}};
  }
  std::vector<EditField> fields = {{"targets", &Edit::targets},
                                   {"stream", &Edit::stream},
                                   {"steps", &Edit::steps},
                                   {"stages", &Edit::stages},
                                   {"rows", &Edit::rows}};
  const auto add = [&](std::initializer_list<EditField> more) {
    fields.insert(fields.end(), more);
  };
  if (kind != EditKind::kStg) add({{"passes", &Edit::passes}});
  if (kind == EditKind::kScale) add({{"qk", &Edit::qk}, {"vo", &Edit::vo}});
  if (kind == EditKind::kSkip || kind == EditKind::kStg)
    add({{"keep", &Edit::keep}, {"batch", &Edit::batch}});
  if (kind == EditKind::kTransfer) add({{"use", &Edit::use}, {"similarity", &Edit::similarity}});
  if (takes_source(kind)) {
    add({{"blend", &Edit::blend},
         {"source_step", &Edit::source_step},
         {"source_stage", &Edit::source_stage}});
  }
  return fields;
}

Use Use::of(const Edit& edit) {
  const std::string plain = normalize_typed(edit.use);
  if (edit.kind == EditKind::kFreeze || trim(plain) == "map") return {.map = true};
  const auto has = [&](char letter) { return plain.find(letter) != std::string::npos; };
  if (plain.find_first_not_of("qkv, +") != std::string::npos ||
      !(has('q') || has('k') || has('v'))) {
    fail("use='{}' is unknown; give any of q, k and v, such as 'kv', or 'map'", excerpt(edit.use));
  }
  return {has('q'), has('k'), has('v')};
}

void Edit::validate() const {
  if (!std::isfinite(static_cast<float>(std::abs(qk) + std::abs(vo) + blend + keep))) {
    fail("the numbers of a {} must be finite", name_of(kind));
  }
  static_cast<void>(IndexList(stages, "stage"));
  if (kind == EditKind::kReference) {
    if (!(strength >= 0 && std::isfinite(strength))) {
      fail("strength={} must be 0 or more", strength);
    }
    return;
  }
  if (Targets(targets).entries().empty()) {
    fail("the targets of a {} are blank; write 24,8 or 24:8,12 | 32:all", name_of(kind));
  }
  static_cast<void>(IndexList(steps, "step"));
  static_cast<void>(IndexList(rows, "row"));
  static_cast<void>(parse_passes(passes.value_or("all")));
  if (takes_source(kind)) validate_source(*this);
}

std::string Edit::describe() const {
  std::vector<std::string> options;
  for (const EditField& field : fields_of(kind)) {
    const Json value = field.get(*this);
    if (field.name == "targets" || value == field.get({})) continue;
    const std::string text = value.is_string() ? excerpt(value.get<std::string>())
                                               : fmt::format("{:g}", value.get<double>());
    options.push_back(fmt::format("{}={}", field.name, text));
  }
  if (zone) options.emplace_back("in a zone");
  if (mask) options.emplace_back("with a mask");
  std::string text(name_of(kind));
  if (kind != EditKind::kReference) {
    text += " " + excerpt(fmt::format("{}", fmt::join(split(targets, "|\r\n"), " | ")));
  }
  return options.empty() ? text : fmt::format("{} ({})", text, fmt::join(options, ", "));
}

}  // namespace headscope
