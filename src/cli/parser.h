#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

namespace CLI {
class App;
}

namespace headscope::cli {

/// A command or subcommand. It keeps CLI11, which is slow to compile, in one file.
class Command {
 public:
  using Value = std::variant<std::string*, std::optional<std::string>*, std::vector<std::string>*,
                             int*, std::optional<int>*, std::optional<int64_t>*, uint64_t*, double*,
                             std::optional<double>*>;

  explicit Command(CLI::App* app) : app_(app) {}

  /// A subcommand that only holds others.
  [[nodiscard]] Command group(const char* name, const char* summary) const;

  /// A subcommand that performs its arguments once they are parsed.
  template <typename Arguments>
  [[nodiscard]] std::pair<Command, Arguments*> subcommand(
      const char* name, const char* summary, const std::string& example,
      std::function<void(const Arguments&)> perform) const {
    const auto arguments = std::make_shared<Arguments>();
    const auto action = [arguments, perform = std::move(perform)] { perform(*arguments); };
    return {add_subcommand(name, summary, example, action), arguments.get()};
  }

  /// Later options are listed under this title in the help.
  void section(const char* title) const;

  void option(const char* name, Value value, const char* type, const char* help) const;
  void required(const char* name, Value value, const char* type, const char* help) const;

  /// Sets `value` to the opposite of its default.
  void flag(const char* name, bool& value, const char* help) const;

 private:
  Command add_subcommand(const char* name, const char* summary, const std::string& example,
                         std::function<void()> action) const;

  CLI::App* app_;
};

/// Lets `add_commands` describe the program, then parses the arguments and performs the command
/// that they name. Wrong arguments are a UsageError; so are the library's, with flags for options.
void parse_and_perform(const std::vector<std::string>& arguments,
                       const std::function<void(const Command& program)>& add_commands);

}  // namespace headscope::cli
