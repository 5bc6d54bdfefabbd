// The command line: its options, its help, and how failures become messages and exit statuses.
#include "cli/command.h"

#include <CLI/CLI.hpp>
#include <iostream>
#include <memory>

#include "cli/actions.h"
#include "cli/progress_bar.h"
#include "core/text.h"
#include "headscope/error.h"
#include "headscope/version.h"

namespace headscope::cli {
namespace {

constexpr int kFailure = 1;
constexpr int kWrongCall = 2;
constexpr int kInterrupted = 130;

/// Adds a subcommand that performs its arguments once they are parsed.
template <typename Arguments>
std::pair<CLI::App*, Arguments*> add_command(CLI::App& app, const char* name, const char* summary,
                                             const std::string& example) {
  const auto arguments = std::make_shared<Arguments>();
  CLI::App* command = app.add_subcommand(name, summary);
  command->footer("Example:\n  " + example);
  command->callback([arguments] { perform(*arguments); });
  return {command, arguments.get()};
}

template <typename Value>
CLI::Option* add(CLI::App* command, const char* name, Value& value, const char* type,
                 const char* help) {
  return command->add_option(name, value, help)->type_name(type);
}

void add_run(CLI::App* command, std::string& run) {
  add(command, "RUN", run, "", "A run file")->required();
}

void add_format(CLI::App* command, std::string& format) {
  add(command, "--format", format, "FORMAT", "table (the default), csv or json");
}

void add_profile(CLI::App& app) {
  const auto [command, arguments] = add_command<ProfileArguments>(
      app, "profile", "Profile saved q and k tensors into a run",
      "headscope profile block*.safetensors -o run.safetensors --num-heads 32 --grid 16x22x40");
  DumpOptions& options = arguments->options;
  add(command, "DUMP", arguments->dumps, "",
      "safetensors files with q, k and optionally v and mask: blocks 0, 1, ...")
      ->required();
  add(command, "-o,--output", arguments->output, "RUN", "The run file to write")->required();
  add(command, "--num-heads", options.num_heads, "N", "Needed for [batch, tokens, heads * dim]");
  add(command, "--grid", arguments->grid, "FxHxW",
      "Latent frames, rows and columns, for the positional metrics");
  add(command, "--extra", arguments->extra, "A,B", "Tokens before and after the grid")
      ->delimiter(',')
      ->expected(2)
      ->option_text("A,B");
  add(command, "--scale", options.scale, "X", "Multiplies q.k (default: 1/sqrt(head size))");
  add(command, "--heads", options.capture.heads, "LIST", "Only these heads, such as 0,8-15");
  add(command, "--sample", options.capture.sample, "N",
      "Compute N queries a head, with standard errors");
  add(command, "--seed", options.capture.seed, "N", "Chooses the sampled queries (default: 0)")
      ->check(CLI::Validator(CLI::NonNegativeNumber).description(""));
  add(command, "--keep-qk", options.capture.keep_qk, "TARGETS",
      "Keep q and k, such as \"0:8,12 | 1:all\"");
  add(command, "--keep-qkv", options.capture.keep_qkv, "TARGETS", "Keep q, k and v");
  add(command, "--maps", options.capture.maps, "MODE",
      "mean (fp32, the default), steps (fp16) or none");
  add(command, "--threads", arguments->threads, "N", "Default: all cores");
  command->add_flag("-q,--quiet", arguments->quiet, "Show no progress");
}

void add_inspect(CLI::App& app) {
  const auto [command, arguments] = add_command<InspectArguments>(
      app, "inspect", "Say what a run holds and what made it", "headscope inspect run.safetensors");
  add_run(command, arguments->run);
  add_format(command, arguments->format);
}

void add_metrics(CLI::App& app) {
  const auto [command, arguments] = add_command<MetricsArguments>(
      app, "metrics", "List or rank the metrics of a run's heads",
      "headscope metrics run.safetensors --streams video_self --mean-steps --sort tube --top 10");
  MetricsQuery& query = arguments->query;
  add_run(command, arguments->run);
  add_format(command, arguments->format);
  add(command, "--streams,--stream", query.streams, "NAMES",
      "Such as video_self,video_text (default: all)");
  add(command, "--blocks", query.blocks, "LIST", "Such as 8, 0,8,16, 8-16 or 3- (default: all)");
  add(command, "--heads", query.heads, "LIST", "Default: all");
  add(command, "--steps", query.steps, "LIST", "Default: all");
  add(command, "--passes,--pass", query.passes, "NAMES",
      "Of cond, uncond, perturbed, isolated (default: all)");
  add(command, "--stage", query.stage, "N", "Only this sampler call");
  add(command, "--evaluation", query.evaluation, "N", "Only this evaluation of each step");
  add(command, "--row", query.row, "N", "Only this video of the batch (default: their mean)");
  command->add_flag("--mean-steps", query.mean_steps, "Average over the steps");
  add(command, "--sort", arguments->sort, "METRIC", "Rank by a metric, highest first");
  command->add_flag("--ascending", query.ascending, "Rank lowest first");
  add(command, "--top", query.top, "N", "Only the first N rows");
}

void add_report(CLI::App& app) {
  const auto [command, arguments] = add_command<ReportArguments>(
      app, "report", "Write an HTML page with a heatmap of each metric",
      "headscope report run.safetensors -o report.html");
  add_run(command, arguments->run);
  add(command, "-o,--output", arguments->output, "FILE", "Default: the run's name with .html");
  add(command, "--title", arguments->title, "TEXT", "Default: the run's name");
}

/// The library names options as Python does.
std::string with_flag_names(std::string message) {
  for (const char* option : {"num_heads", "grid", "sample", "keep_qk", "keep_qkv", "maps", "top"}) {
    std::string flag = std::string("--") + option + " ";
    replace_all(flag, "_", "-");
    replace_all(message, std::string(option) + "=", flag);
  }
  replace_all(message, "  ", " ");
  return message;
}

int complain(int status, const std::string& message) {
  std::cerr << "headscope: " << excerpt(message, 2000) << '\n';
  return status;
}

int complain_of_usage(const CLI::App& app, const CLI::ParseError& error) {
  const std::vector<CLI::App*> chosen = app.get_subcommands();
  if (!chosen.empty()) {
    const std::string help = "headscope " + chosen.front()->get_name() + " --help";
    return complain(kWrongCall, std::string(error.what()) + "; see `" + help + "`");
  }
  const std::vector<std::string> unknown = app.remaining();
  const std::string cause =
      unknown.empty() ? "a command is needed" : "there is no command '" + unknown.front() + "'";
  return complain(kWrongCall, cause + "; see `headscope --help`");
}

}  // namespace

int run(const std::vector<std::string>& arguments) {
  CLI::App app("Headscope profiles the attention heads of LTX-2 and other transformers.",
               "headscope");
  app.set_version_flag("--version", "headscope " + std::string(kVersion));
  app.require_subcommand(1);
  app.footer(
      "Runs of a model are made in Python, with headscope.capture.\n"
      "`headscope COMMAND --help` lists a command's options.");
  add_profile(app);
  add_inspect(app);
  add_metrics(app);
  add_report(app);

  try {
    app.parse(std::vector<std::string>(arguments.rbegin(), arguments.rend()));
    return std::cout.flush() ? 0 : complain(kFailure, "cannot write to standard output");
  } catch (const CLI::Success& request) {
    const int status = app.exit(request);
    std::cout.flush();
    return status;
  } catch (const CLI::ParseError& error) {
    return complain_of_usage(app, error);
  } catch (const UsageError& error) {
    return complain(kWrongCall, with_flag_names(error.what()));
  } catch (const Interrupted&) {
    return complain(kInterrupted, "interrupted; nothing was written");
  } catch (const std::bad_alloc&) {
    return complain(kFailure, "out of memory; choose fewer heads, or keep less");
  } catch (const std::exception& error) {
    return complain(kFailure, error.what());
  }
}

}  // namespace headscope::cli
