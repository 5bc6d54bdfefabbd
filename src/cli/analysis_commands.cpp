// The commands that print a table about some heads.
#include <iostream>

#include "cli/arguments.h"
#include "cli/commands.h"

namespace headscope::cli {
namespace {

/// A table for people is cut here unless --top is given; one for programs is whole.
constexpr int kRowsToRead = 20;

template <typename Source>
struct TableArguments {
  Source source;
  std::string format = "table";
  std::optional<int> top;

  [[nodiscard]] std::optional<int> rows() const {
    return top || format != "table" ? top : kRowsToRead;
  }
};

template <typename Source>
std::pair<Command, TableArguments<Source>*> add_table(
    const Command& program, const char* name, const char* summary, const char* example,
    const char* top_help, std::function<void(const TableArguments<Source>&, TableFormat)> print) {
  const auto perform = [print = std::move(print)](const TableArguments<Source>& arguments) {
    print(arguments, parse_table_format(arguments.format));
  };
  const auto added = program.subcommand<TableArguments<Source>>(name, summary, example, perform);
  const auto& [command, arguments] = added;
  arguments->source.add_to(command);
  command.option("--top", &arguments->top, "N", top_help);
  add_format(command, arguments->format);
  return added;
}

/// `heading` goes above a table for people, and is left out of one for programs.
void print_table(const Table& table, TableFormat format, const Remarks& remarks,
                 const std::string& heading = "") {
  print_notes(remarks.notes);
  if (format == TableFormat::kText) std::cout << remarks.caption << '\n' << heading << '\n';
  write_table(table, format, std::cout);
}

void print_comparison(const TableArguments<CompareArguments>& arguments, TableFormat format) {
  const Comparison result = arguments.source.compute();
  const std::string a = "A " + arguments.source.a + ": " + result.a.describe();
  const std::string b = "B " + arguments.source.b + ": " + result.b.describe();
  const Table table = result.table(arguments.rows());
  if (format != TableFormat::kText) print_notes({a, b});
  const std::string metric = result.metric_name();
  print_table(table, format, result.remarks,
              metric + ", A - B as " + result.mode + "\n" + a + "\n" + b + "\n");
}

struct CandidateArguments : PairArguments {
  CandidateOptions options;
  std::optional<std::string> group;

  void add_to(const Command& command) {
    PairArguments::add_to(command);
    command.option("--metrics", &options.metrics, "NAMES",
                   "Default: temporal,frame_dist_mean_norm,frame_dist_std_norm");
    command.option("--controls", &options.controls, "N",
                   "The size of the control group (default: 12)");
    command.option("--control-mode", &options.control_mode, "MODE",
                   "lowest_score (the default) or random");
    command.option("--seed", &options.seed, "N", "For random controls (default: 0)");
    command.option(
        "--group", &group, "GROUP",
        "candidates, controls or both (default: both, but candidates for csv and targets)");
  }
};

void print_candidates(const TableArguments<CandidateArguments>& arguments, TableFormat format) {
  const CandidateArguments& source = arguments.source;
  CandidateOptions options = source.options;
  options.top = arguments.top.value_or(options.top);
  const Candidates result =
      candidates(open_run(source.a), open_run(source.b), options, source.selection);
  // Text that is pasted into a target field must not mix the two groups.
  const bool for_pasting = format == TableFormat::kCsv || format == TableFormat::kTargets;
  if (for_pasting && !source.group && !result.controls.empty()) {
    print_notes({"these are the candidates; --group controls lists the controls"});
  }
  print_table(result.table(source.group.value_or(for_pasting ? "candidates" : "both")), format,
              result.remarks,
              "Each metric is A - B in standard deviations; the score is their mean size.\n");
}

void print_zone(const TableArguments<ZoneArguments>& arguments, TableFormat format) {
  const ZoneRanking result = arguments.source.compute();
  print_table(result.table(arguments.rows()), format, result.remarks,
              result.mode + " of a zone of " + std::to_string(result.zone.tokens.size()) +
                  " tokens; uniform attention is 1\n");
}

void print_roles(const TableArguments<RoleArguments>& arguments, TableFormat format) {
  const Roles roles = arguments.source.compute();
  print_table(roles.table(arguments.top), format, roles.remarks,
              roles.counts() + "\nFor each role, 0 is uniform attention and 1 is all of it.\n");
}

template <typename Source>
void print_peaks(const TableArguments<Source>& arguments, TableFormat format) {
  const Maps maps = arguments.source.compute();
  print_table(maps.peaks(arguments.top.value_or(5)), format, maps.remarks, maps.title + "\n");
}

}  // namespace

void add_analysis_commands(const Command& program) {
  const char* rows = "Only the first N heads (default: 20 in a table, else all)";
  const char* peaks = "The N highest tokens of each map (default: 5)";
  add_table<CompareArguments>(
      program, "compare", "Rank the heads by how a metric differs between two runs",
      "headscope compare a.safetensors b.safetensors --metric temporal --mode zscore", rows,
      print_comparison);
  add_table<CandidateArguments>(
      program, "candidates", "Shortlist the heads that differ in several metrics, with controls",
      "headscope candidates a.safetensors b.safetensors --metrics temporal,tube --format csv",
      "The number of candidates (default: 12)", print_candidates);
  add_table<ZoneArguments>(program, "zone",
                           "Rank the heads by their attention on a part of the video",
                           "headscope zone run.safetensors --mask face.png", rows, print_zone);
  add_table<RoleArguments>(program, "roles",
                           "Label each head spatial, temporal, sink, conditioning or diffuse",
                           "headscope roles run.safetensors --only temporal --top 8",
                           "Only the first N heads", print_roles);
  add_table<WordArguments>(program, "words", "List where in the video each word is attended most",
                           "headscope words run.safetensors --word fox=2 --word snow=5-6", peaks,
                           print_peaks<WordArguments>);
  add_table<PointArguments>(program, "point", "List what one query looks at most",
                            "headscope point run.safetensors --at 3,10,20 --targets 24:12", peaks,
                            print_peaks<PointArguments>);
  add_table<RegionArguments>(program, "region",
                             "List the audio moments, or other keys, that a region attends to",
                             "headscope region run.safetensors --mask mouth.png --mean-heads",
                             peaks, print_peaks<RegionArguments>);
}

}  // namespace headscope::cli
