#include "cli/parser.h"

#include <CLI/CLI.hpp>

#include "core/not_captured.h"
#include "core/text.h"
#include "headscope/error.h"
#include "headscope/version.h"

namespace headscope::cli {
namespace {

CLI::Option* add_option(CLI::App& app, const char* name, Command::Value value, const char* type,
                        const char* help) {
  const auto add = [&](auto* target) { return app.add_option(name, *target, help); };
  CLI::Option* option = std::visit(add, value)->type_name(type);
  if (std::holds_alternative<uint64_t*>(value)) {
    option->check(
        [](const std::string& text) { return text.starts_with("-") ? text + " is negative" : ""; });
  }
  return option;
}

/// The innermost subcommand that was named, and the words that lead to it.
std::pair<const CLI::App*, std::string> chosen_command(const CLI::App& program) {
  const CLI::App* command = &program;
  std::string words = "headscope";
  while (!command->get_subcommands().empty()) {
    command = command->get_subcommands().front();
    words += " " + command->get_name();
  }
  return {command, words};
}

/// The library names options as Python does. Here "top=" becomes "--top ", if there is such a flag.
std::string with_flag_names(std::string message, const CLI::App& command) {
  for (const CLI::Option* option : command.get_options()) {
    for (const std::string& flag : option->get_lnames()) {
      std::string keyword = flag + "=";
      replace_all(keyword, "-", "_");
      if (message.starts_with(keyword)) message.insert(0, " ");
      replace_all(message, " " + keyword, " --" + flag + " ");
    }
  }
  for (const char* mark : {" ", ",", ";"}) {
    replace_all(message, std::string(" ") + mark, mark);
  }
  return std::string(trim(message));
}

UsageError explain(const CLI::ParseError& error, const CLI::App& program) {
  const auto [command, words] = chosen_command(program);
  std::string cause = error.what();
  if (command->get_require_subcommand_min() > 0) {
    const std::vector<std::string> unknown = command->remaining();
    cause =
        unknown.empty() ? "a command is needed" : "there is no command '" + unknown.front() + "'";
  }
  return UsageError{cause + "; see `" + words + " --help`"};
}

}  // namespace

Command Command::group(const char* name, const char* summary) const {
  return Command(app_->add_subcommand(name, summary)->require_subcommand(1)->footer(""));
}

Command Command::add_subcommand(const char* name, const char* summary, const std::string& example,
                                std::function<void()> action) const {
  CLI::App* command = app_->add_subcommand(name, summary);
  command->footer("Example:\n  " + example);
  command->callback(std::move(action));
  return Command(command);
}

void Command::section(const char* title) const {
  app_->option_defaults()->group(title);
}

void Command::option(const char* name, Value value, const char* type, const char* help) const {
  add_option(*app_, name, value, type, help)->allow_extra_args(false);
}

void Command::required(const char* name, Value value, const char* type, const char* help) const {
  add_option(*app_, name, value, type, help)->required();
}

void Command::flag(const char* name, bool& value, const char* help) const {
  app_->add_flag_callback(
      name, [&value, changed = !value] { value = changed; }, help);
}

void parse_and_perform(const std::vector<std::string>& arguments,
                       const std::function<void(const Command&)>& add_commands) {
  CLI::App program("Headscope profiles and draws the attention heads of video and image models.",
                   "headscope");
  program.set_version_flag("--version", "headscope " + std::string(kVersion));
  program.require_subcommand(1);
  program.footer(
      "Runs of a model are made in Python, with headscope.capture.\n"
      "`headscope COMMAND --help` lists a command's options.");
  add_commands(Command(&program));
  try {
    program.parse(std::vector<std::string>(arguments.rbegin(), arguments.rend()));
  } catch (const CLI::Success& request) {
    program.exit(request);
  } catch (const CLI::ParseError& error) {
    throw explain(error, program);
  } catch (const NotCaptured&) {
    throw;
  } catch (const UsageError& error) {
    throw UsageError(with_flag_names(error.what(), *chosen_command(program).first));
  }
}

}  // namespace headscope::cli
