// The commands that make runs and list what is in them.
#include <iostream>

#include "analysis/metric_rows.h"
#include "capture/checkpoint.h"
#include "cli/arguments.h"
#include "cli/commands.h"
#include "cli/progress_bar.h"
#include "core/fail.h"
#include "core/paths.h"
#include "headscope/analysis.h"
#include "headscope/diagnosis.h"
#include "headscope/dumps.h"
#include "headscope/merge.h"
#include "store/file.h"

namespace headscope::cli {
namespace {

/// Makes a run from some files, and saves it.
struct MakeArguments {
  std::vector<std::string> inputs;
  std::string output;
  bool quiet = false;

  void add_to(const Command& command, const char* name, const char* help) {
    command.required(name, &inputs, "", help);
    command.required("-o,--output", &output, "RUN", "The run file to write");
    command.flag("-q,--quiet", quiet, "Show no progress");
  }

  void make_and_save(const std::function<Run()>& make) const {
    const std::filesystem::path path = checked_output(output, inputs);
    check_run_output(path);
    const Run run = make();
    save_run(run, path, ProgressBar("saving", quiet).execution().progress);
    for (const std::string& warning : run.warnings) {
      print_notes({"warning: " + warning});
    }
    if (!quiet) std::cerr << "wrote " << output << '\n';
  }
};

struct ProfileArguments : MakeArguments {
  std::optional<std::string> grid;
  std::optional<std::string> extra;
  DumpOptions options;
  int threads = 0;
};

void perform_profile(const ProfileArguments& arguments) {
  DumpOptions options = arguments.options;
  if (arguments.grid) options.grid = parse_grid(*arguments.grid);
  if (arguments.extra) {
    const auto counts = parse_indices(*arguments.extra, ", ");
    if (!counts || counts->size() != 2) fail("--extra takes two counts, such as 1,0");
    options.extra = {counts->at(0), counts->at(1)};
  }
  std::vector<std::filesystem::path> dumps;
  for (const std::string& dump : arguments.inputs) {
    dumps.push_back(path_from_utf8(dump));
  }
  if (const std::string left = describe_leftovers(cache_folder()); !left.empty()) {
    print_notes({left});
  }
  arguments.make_and_save([&] {
    return profile_dumps(dumps, options,
                         ProgressBar("profiling", arguments.quiet).execution(arguments.threads));
  });
}

void add_profile(const Command& program) {
  const auto [command, arguments] = program.subcommand<ProfileArguments>(
      "profile", "Profile saved q and k tensors into a run",
      "headscope profile block*.safetensors -o run.safetensors --num-heads 32 --grid 16x22x40",
      perform_profile);
  DumpOptions& options = arguments->options;
  arguments->add_to(command, "DUMP",
                    "safetensors files with q, k and optionally v and mask: blocks 0, 1, ...");
  command.option("--num-heads", &options.num_heads, "N", "Needed for [batch, tokens, heads * dim]");
  command.option("--grid", &arguments->grid, "FxHxW",
                 "Latent frames, rows and columns, for the positional metrics");
  command.option("--extra", &arguments->extra, "A,B", "Tokens before and after the grid");
  command.option("--scale", &options.scale, "X", "Multiplies q.k (default: 1/sqrt(head size))");
  command.option("--heads", &options.capture.heads, "LIST", "Only these heads, such as 0,8-15");
  command.option("--sample", &options.capture.sample, "N",
                 "Compute N queries a head, with standard errors");
  command.option("--seed", &options.capture.seed, "N", "Chooses the sampled queries (default: 0)");
  command.option("--keep-qk", &options.capture.keep_qk, "TARGETS",
                 "Keep q and k, such as \"0:8,12 | 1:all\"");
  command.option("--keep-qkv", &options.capture.keep_qkv, "TARGETS", "Keep q, k and v");
  command.option("--maps", &options.capture.maps, "MODE",
                 "mean (fp32, the default), steps (fp16) or none");
  command.option("--threads", &arguments->threads, "N", "Default: all cores");
}

void perform_merge(const MakeArguments& arguments) {
  arguments.make_and_save([&] {
    std::vector<Run> runs;
    std::vector<const Run*> pointers;
    runs.reserve(arguments.inputs.size());
    for (const std::string& input : arguments.inputs) {
      pointers.push_back(&runs.emplace_back(open_run(input)));
    }
    return merge_runs(pointers);
  });
}

void add_merge(const Command& program) {
  const auto [command, arguments] = program.subcommand<MakeArguments>(
      "merge", "Join runs that hold different blocks, heads or steps",
      "headscope merge early.safetensors late.safetensors -o all.safetensors", perform_merge);
  arguments->add_to(command, "RUN", "Run files of one generation");
}

struct InspectArguments {
  std::string run;
  std::string format = "table";

  void add_to(const Command& command) {
    command.required("RUN", &run, "", "A run file");
    command.option("--format", &format, "FORMAT", "table (the default), csv or json");
  }
};

void perform_inspect(const InspectArguments& arguments) {
  const TableFormat format = parse_table_format(arguments.format);
  std::cout << describe_run(open_run(arguments.run), format);
}

void add_inspect(const Command& program) {
  const auto [command, arguments] =
      program.subcommand<InspectArguments>("inspect", "Say what a run holds and what made it",
                                           "headscope inspect run.safetensors", perform_inspect);
  arguments->add_to(command);
}

void perform_guidance(const InspectArguments& arguments) {
  const TableFormat format = parse_table_format(arguments.format);
  const Run run = open_run(arguments.run);
  if (run.traces.empty()) fail("the run has no trace of its passes; only hs.capture records one");
  write_table(guidance_table(run), format, std::cout);
  print_notes(guidance_findings(run));
}

void add_guidance(const Command& program) {
  const auto [command, arguments] = program.subcommand<InspectArguments>(
      "guidance", "List what each step's passes skipped, and the size of their terms",
      "headscope guidance run.safetensors", perform_guidance);
  arguments->add_to(command);
}

struct MetricsArguments : InspectArguments {
  std::optional<std::string> sort;
  MetricsQuery query;
};

void perform_metrics(const MetricsArguments& arguments) {
  const TableFormat format = parse_table_format(arguments.format);
  MetricsQuery query = arguments.query;
  query.sort_column = arguments.sort;
  const Run run = open_run(arguments.run);
  if (const auto note = note_defaults(run, query)) print_notes({*note});
  const MetricsListing listing = list_metrics(run, query);
  if (listing.nan_note) print_notes({*listing.nan_note});
  write_table(listing.table, format, std::cout);
}

void add_metrics(const Command& program) {
  const auto [command, arguments] = program.subcommand<MetricsArguments>(
      "metrics", "List or rank the metrics of a run's heads",
      "headscope metrics run.safetensors --streams video_self --mean-steps --sort tube --top 10",
      perform_metrics);
  MetricsQuery& query = arguments->query;
  command.required("RUN", &arguments->run, "", "A run file");
  add_format(command, arguments->format);
  command.option("--streams,--stream", &query.streams, "NAMES",
                 "Such as video_self,video_text (default: all)");
  command.option("--blocks,--block", &query.blocks, "LIST",
                 "Such as 8, 0,8,16, 8-16 or 3- (default: all)");
  command.option("--heads,--head", &query.heads, "LIST", "Default: all");
  command.option("--steps,--step", &query.steps, "LIST", "Default: all");
  command.option("--passes,--pass", &query.passes, "NAMES",
                 "Of cond, uncond, perturbed, isolated, no_reference, nag, other (default: all)");
  command.option("--stage", &query.stage, "N", "Only this sampler call");
  command.option("--evaluation", &query.evaluation, "N", "Only this evaluation of each step");
  command.option("--row", &query.row, "N", "Only this video of the batch (default: their mean)");
  command.flag("--mean-steps", query.mean_steps, "Average over the steps");
  command.option("--sort", &arguments->sort, "METRIC", "Rank by a metric, highest first");
  command.flag("--ascending", query.ascending, "Rank lowest first");
  command.option("--top", &query.top, "N", "Only the first N rows");
}

}  // namespace

void add_run_commands(const Command& program) {
  add_profile(program);
  add_merge(program);
  add_inspect(program);
  add_metrics(program);
  add_guidance(program);
}

}  // namespace headscope::cli
