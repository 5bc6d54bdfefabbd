#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

/// Values pasted from Python, numpy, PyTorch or JSON. Nothing is run.
namespace headscope {

struct Literal {
  enum class Kind {
    kWord,    ///< A number or a name.
    kString,  ///< `text` is without its quotes.
    kTuple,
    kList,   ///< Also a set, or a dict, whose items have keys.
    kArray,  ///< Of numpy or PyTorch.
    kCall    ///< Of a function, whose result is unknown.
  };

  Kind kind = Kind::kWord;
  std::string_view text = {};
  std::vector<Literal> items = {};
  std::optional<std::string_view> key = {};

  [[nodiscard]] bool is_scalar() const { return kind == Kind::kWord || kind == Kind::kString; }

  /// A scalar's text, or those of a list of scalars.
  [[nodiscard]] std::optional<std::vector<std::string>> flat_items() const;
};

/// Whether it starts with a bracket or a call, after any prompt, comment or assignment.
[[nodiscard]] bool starts_as_literal(std::string_view text);

/// The values point into the text. Throws UsageError if its brackets do not match.
[[nodiscard]] std::vector<Literal> parse_literals(std::string_view text);

/// Without the backticks that Markdown puts around code, or the language's name after them.
[[nodiscard]] std::string without_code_fences(std::string_view text);

}  // namespace headscope
