#include "cli/actions.h"

#include <iostream>

#include "cli/progress_bar.h"
#include "core/fail.h"
#include "core/paths.h"
#include "headscope/report.h"
#include "store/file.h"

namespace headscope::cli {
namespace {

namespace fs = std::filesystem;

/// Checked before the work, so that a slip neither wastes it nor replaces an input.
void check_output(const fs::path& output, const std::vector<fs::path>& inputs) {
  check_output_path(output);
  for (const fs::path& input : inputs) {
    std::error_code ignored;
    if (fs::equivalent(input, output, ignored)) {
      fail("the output {} is also an input; give -o another name", in_quotes(output));
    }
  }
}

}  // namespace

void perform(const ProfileArguments& arguments) {
  DumpOptions options = arguments.options;
  if (arguments.grid) options.grid = parse_grid(*arguments.grid);
  if (!arguments.extra.empty()) options.extra = {arguments.extra.at(0), arguments.extra.at(1)};
  std::vector<fs::path> dumps;
  for (const std::string& dump : arguments.dumps) {
    dumps.push_back(path_from_utf8(dump));
  }
  const fs::path output = path_from_utf8(arguments.output);
  check_output(output, dumps);
  check_run_output(output);

  const Run run = profile_dumps(
      dumps, options, {arguments.threads, ProgressBar("profiling", arguments.quiet).callback()});
  save_run(run, output, ProgressBar("saving", arguments.quiet).callback());
  for (const std::string& warning : run.warnings) {
    std::cerr << "headscope: warning: " << warning << '\n';
  }
  if (!arguments.quiet) std::cerr << "wrote " << arguments.output << '\n';
}

void perform(const InspectArguments& arguments) {
  const TableFormat format = parse_table_format(arguments.format);
  std::cout << describe_run(load_run(path_from_utf8(arguments.run)), format);
}

void perform(const MetricsArguments& arguments) {
  const TableFormat format = parse_table_format(arguments.format);
  MetricsQuery query = arguments.query;
  if (arguments.sort) query.sort = parse_metric(*arguments.sort);
  const Run run = load_run(path_from_utf8(arguments.run));
  if (const auto note = note_defaults(run, query)) std::cerr << "headscope: " << *note << '\n';
  write_table(metrics_table(run, query), format, std::cout);
}

void perform(const ReportArguments& arguments) {
  const fs::path input = path_from_utf8(arguments.run);
  const Run run = load_run(input);
  const fs::path output = arguments.output ? path_from_utf8(*arguments.output)
                                           : fs::path(input).replace_extension(".html");
  check_output(output, {input});
  write_report(run, output, arguments.title.value_or(utf8(input.stem())));
  std::cout << utf8(output) << '\n';
}

}  // namespace headscope::cli
