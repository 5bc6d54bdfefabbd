// Finds the struct of a kind of edit by its value of the public enum.
#include "steer/effect.h"

namespace headscope {
namespace {

template <typename Kind>
constexpr bool kTakesSource = std::is_base_of_v<kinds::SourcedEdit, Kind>;

struct KindEntry {
  std::vector<EditField> (*fields)();
  Effect (*parse)(const Edit&, EditScope&);
  bool takes_source;
};

template <size_t Index = 0>
KindEntry entry_of(EditKind kind) {
  if constexpr (Index == std::variant_size_v<Effect>) {
    fail("{} is no kind of edit of heads", static_cast<int>(kind));
  } else {
    using Kind = std::variant_alternative_t<Index, Effect>;
    if (Kind::kKind != kind) return entry_of<Index + 1>(kind);
    const auto parse = [](const Edit& edit, EditScope& scope) { return Effect(Kind(edit, scope)); };
    return {Kind::fields, parse, kTakesSource<Kind>};
  }
}

}  // namespace

Effect parse_effect(const Edit& edit, EditScope& scope) {
  return entry_of(edit.kind).parse(edit, scope);
}

const SourceOptions* source_of(const Effect& effect) {
  const auto options_of = []<typename Kind>(const Kind& kind) -> const SourceOptions* {
    if constexpr (kTakesSource<Kind>)
      return kind.source.run || kind.source.step ? &kind.source : nullptr;
    else
      return nullptr;
  };
  return std::visit(options_of, effect);
}

bool takes_source(EditKind kind) {
  return kind != EditKind::kReference && entry_of(kind).takes_source;
}

std::vector<EditField> fields_of(EditKind kind) {
  std::vector<EditField> fields = {{"strength", &Edit::strength}, {"stages", &Edit::stages}};
  if (kind != EditKind::kReference) {
    fields = {{"targets", &Edit::targets},
              {"stream", &Edit::stream},
              {"steps", &Edit::steps},
              {"stages", &Edit::stages},
              {"rows", &Edit::rows}};
    std::ranges::copy(entry_of(kind).fields(), std::back_inserter(fields));
  }
  fields.insert(fields.end(), {{"frames", &Edit::frames},
                               {"seconds", &Edit::seconds},
                               {"fade", &Edit::fade},
                               {"fps", &Edit::fps}});
  return fields;
}

}  // namespace headscope
