#include "headscope/site.h"

#include "core/fail.h"
#include "core/numbers.h"
#include "core/text.h"

namespace headscope {
namespace {

bool is_called(Stream stream, std::string_view name) {
  if (name == "sa") return is_video_self_attention(stream);
  if (name == "ca") return stream == Stream::kVideoText || stream == Stream::kCross;
  return name == name_of(stream);
}

template <typename Value, typename Parse>
std::vector<Value> parse_names(std::string_view text, const std::vector<Value>& all, Parse parse) {
  const std::string plain = normalize_typed(text);
  if (trim(plain) == "all") return all;
  std::vector<Value> values;
  for (const std::string_view name : split(plain, ",;| \t\r\n")) {
    values.push_back(parse(name));
  }
  if (values.empty()) values.push_back(parse(text));  // Fails, and lists the choices.
  sort_unique(values);
  return values;
}

}  // namespace

std::string_view name_of(Pass pass) {
  return kPassNames.at(static_cast<size_t>(pass));
}

Stream parse_stream(std::string_view name, const std::vector<Stream>& available) {
  const std::string plain = normalize_typed(name);
  std::vector<std::string_view> names;
  for (const Stream stream : available) {
    if (is_called(stream, trim(plain))) return stream;
    names.push_back(name_of(stream));
  }
  fail("there is no stream '{}' here; choose from {}", excerpt(name), fmt::join(names, ", "));
}

std::vector<Stream> parse_streams(std::string_view text, const std::vector<Stream>& available) {
  return parse_names(text, available,
                     [&](std::string_view name) { return parse_stream(name, available); });
}

Pass parse_pass(std::string_view name) {
  const std::string plain = normalize_typed(name);
  if (const auto index = index_of(kPassNames, trim(plain))) return static_cast<Pass>(*index);
  fail("there is no pass '{}'; choose from {}", excerpt(name), fmt::join(kPassNames, ", "));
}

std::vector<Pass> parse_passes(std::string_view text) {
  std::vector<Pass> all(kPassNames.size());
  std::ranges::transform(kPassNames, all.begin(), parse_pass);
  return parse_names(text, all, parse_pass);
}

std::string Site::describe() const {
  std::string text =
      fmt::format("{} block {}, stage {}, step {}", name_of(stream), block, stage, step);
  if (evaluation != 0) text += fmt::format(", evaluation {}", evaluation);
  return text + fmt::format(", pass {}", name_of(pass));
}

}  // namespace headscope
