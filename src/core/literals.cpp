#include "core/literals.h"

#include <algorithm>

#include "core/fail.h"
#include "core/numbers.h"
#include "core/text.h"

namespace headscope {
namespace {

constexpr std::string_view kOpeningBrackets = "([{";
constexpr std::string_view kClosingBrackets = ")]}";
constexpr std::string_view kWordEnds = "()[]{}\"'#:=,;| \t\r\n";

bool starts_with_any(std::string_view text, std::string_view characters) {
  return !text.empty() && contains(characters, text.front());
}

bool starts_with_name(std::string_view text) {
  return !text.empty() && !starts_with_any(text, kWordEnds) &&
         !starts_with_any(text, "0123456789-.");
}

/// Passes over some characters, and over comments.
void skip_any(std::string_view& text, std::string_view characters) {
  while (starts_with_any(text, characters) || text.starts_with('#')) {
    if (text.starts_with('#')) {
      take_line(text);
    } else {
      text.remove_prefix(1);
    }
  }
}

/// Passes over what comes before a value: comments, `>>>`, `Out[3]:` and `name =`.
std::string_view from_first_value(std::string_view text) {
  constexpr std::string_view kBlank = "> \t\r\n";
  skip_any(text, kBlank);
  const bool is_output = text.starts_with("Out[") || text.starts_with("out[");
  if (const size_t colon = text.find(':'); is_output && colon != std::string_view::npos) {
    text.remove_prefix(colon + 1);
  } else if (starts_with_name(text)) {
    const size_t end = text.find_first_of("=({\r\n");
    if (end != std::string_view::npos && text[end] == '=') text.remove_prefix(end + 1);
  }
  skip_any(text, kBlank);
  return text;
}

/// What `np.int64(3)` or `tensor([1, 2], device='cuda:0')` stands for.
Literal value_of_call(std::string_view function, Literal call) {
  const auto is_positional = [](const Literal& argument) { return !argument.key; };
  const auto positional = std::ranges::count_if(call.items, is_positional);
  if (positional == 0) return call;  // dict(block=1, head=2), or a named tuple.

  const std::string name = normalize_typed(function.substr(function.rfind('.') + 1));
  const auto is_one_of = [&](std::initializer_list<std::string_view> starts) {
    return std::ranges::any_of(starts, [&](std::string_view one) { return name.starts_with(one); });
  };
  const bool is_array = is_one_of({"array", "asarray", "tensor"});
  if (positional > 1 ||
      !(is_array || is_one_of({"int", "uint", "float", "list", "tuple", "set"}))) {
    return {Literal::Kind::kCall, call.text};
  }
  Literal value = std::move(*std::ranges::find_if(call.items, is_positional));
  if (is_array && !value.is_scalar()) value.kind = Literal::Kind::kArray;
  return value;
}

class LiteralReader {
 public:
  explicit LiteralReader(std::string_view text) : rest_(text) {}

  /// Up to a closing bracket or the end.
  std::vector<Literal> read_items(int depth) {
    constexpr int kDeepest = 16;
    if (depth > kDeepest) fail("the pasted list is nested over {} deep", kDeepest);
    std::vector<Literal> items;
    while (true) {
      skip_any(rest_, ",;| \t\r\n");  // numpy prints only spaces between items.
      if (rest_.empty() || starts_with_any(rest_, kClosingBrackets)) return items;
      Literal item = read_value(depth);
      skip_any(rest_, " \t\r\n");
      if (remove_prefix(rest_, ":") || remove_prefix(rest_, "=")) {
        const std::string_view key = item.text;
        skip_any(rest_, " \t\r\n");
        item = read_value(depth);
        item.key = key;
      }
      items.push_back(std::move(item));
    }
  }

  void require_end() const {
    if (!rest_.empty()) fail("the pasted list closes a bracket too many, at '{}'", excerpt(rest_));
  }

 private:
  std::string_view take(size_t size) {
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  Literal read_value(int depth) {
    if (starts_with_any(rest_, kOpeningBrackets)) return read_brackets(depth);
    if (starts_with_any(rest_, "\"'")) return read_string();
    const std::string_view start = rest_;
    const std::string_view word = take(rest_.find_first_of(kWordEnds));
    if (word.empty()) fail("a value is missing from the pasted list, at '{}'", excerpt(rest_));
    if (word == "..." || word == "…") {
      fail("the pasted list has '...' in place of some items; print its .tolist() and paste that");
    }
    if (!starts_with_name(word) || !rest_.starts_with('(')) return {Literal::Kind::kWord, word};
    Literal call = read_brackets(depth);
    call.text = start.substr(0, start.size() - rest_.size());
    return value_of_call(word, std::move(call));
  }

  Literal read_string() {
    const std::string_view quote = take(rest_.starts_with(R"(""")") ? 3 : 1);
    const size_t end = rest_.find(quote);
    if (end == std::string_view::npos)
      fail("the quote before '{}' is never closed", excerpt(rest_));
    const std::string_view content = take(end);
    take(quote.size());
    return {Literal::Kind::kString, content};
  }

  Literal read_brackets(int depth) {
    const std::string_view start = rest_;
    const size_t bracket = kOpeningBrackets.find(take(1).front());
    std::vector<Literal> items = read_items(depth + 1);
    if (!remove_prefix(rest_, kClosingBrackets.substr(bracket, 1))) {
      fail("the bracket of '{}' is never closed; paste the whole list", excerpt(start, 30));
    }
    return {bracket == 0 ? Literal::Kind::kTuple : Literal::Kind::kList,
            start.substr(0, start.size() - rest_.size()), std::move(items)};
  }

  std::string_view rest_;
};

}  // namespace

std::optional<std::vector<std::string>> Literal::flat_items() const {
  if (is_scalar()) return std::vector{std::string(text)};
  if (kind == Kind::kCall) return std::nullopt;
  std::vector<std::string> texts;
  for (const Literal& item : items) {
    if (!item.is_scalar() || item.key) return std::nullopt;
    texts.emplace_back(item.text);
  }
  return texts;
}

bool starts_as_literal(std::string_view text) {
  const std::string_view value = from_first_value(text);
  if (starts_with_any(value, kOpeningBrackets)) return true;
  if (starts_with_any(value, "\"'")) {  // Only an assignment tells a string from a CSV's cell.
    return trim(text.substr(0, text.size() - value.size())).ends_with('=');
  }
  const size_t end = value.find_first_of(kWordEnds);
  return starts_with_name(value) && end != std::string_view::npos && value[end] == '(';
}

std::vector<Literal> parse_literals(std::string_view text) {
  LiteralReader reader(from_first_value(text));
  std::vector<Literal> values = reader.read_items(0);
  reader.require_end();
  return values;
}

std::string without_code_fences(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const std::string_view line = take_line(text);
    std::string_view language = trim(line);
    const bool has_fence = remove_prefix(language, "```") || remove_prefix(language, "~~~");
    const bool is_name = starts_with_name(trim(language)) &&
                         language.find_first_of(":,=([{") == std::string_view::npos &&
                         !language.ends_with('`');
    const bool is_fence = has_fence && (is_name || split(language, "`~").empty());
    result.append(is_fence ? "" : line).push_back('\n');
  }
  std::erase(result, '`');
  return result;
}

}  // namespace headscope
