#include "cli/arguments.h"

#include <iostream>

#include "cli/progress_bar.h"
#include "core/fail.h"
#include "core/paths.h"
#include "store/file.h"

namespace headscope::cli {
namespace {

void add_selection(const Command& command, Selection& selection, bool averages = true) {
  command.section("Heads");
  command.option("--targets", &selection.targets, "TARGETS",
                 "Such as \"24:8,12 | 32:all\" (default: all)");
  command.option("--blocks,--block", &selection.blocks, "LIST",
                 "Such as 8, 0,8,16, 8-16 or 3- (default: all)");
  command.option("--heads,--head", &selection.heads, "LIST", "Default: all");
  command.option("--stream", &selection.stream, "NAME", "Default: the run's first that suits");
  command.option("--step", &selection.step, "N",
                 averages ? "Default: the mean over steps" : "Default: the middle one");
  command.option("--pass,--passes", &selection.pass, "NAME",
                 "cond (the default), uncond, perturbed, isolated, no_reference, nag or other");
  command.option("--stage", &selection.stage, "N", "Default: the last sampler call");
  command.option("--evaluation", &selection.evaluation, "N", "Default: 0");
  command.option("--row", &selection.row, "N",
                 averages ? "One video of the batch (default: their mean)"
                          : "One video of the batch (default: the first)");
  command.section("Options");
}

void add_mean_heads(const Command& command, bool& mean_heads) {
  command.flag("--mean-heads", mean_heads, "Average over the heads");
}

}  // namespace

Run open_run(const std::string& path) {
  return load_run(path_from_utf8(path));
}

std::filesystem::path checked_output(const std::string& output,
                                     const std::vector<std::string>& inputs) {
  std::filesystem::path path = path_from_utf8(output);
  check_output_path(path);
  for (const std::string& input : inputs) {
    std::error_code ignored;
    const auto is_input = [&](const std::filesystem::path& other) {
      return std::filesystem::equivalent(path_from_utf8(input), other, ignored);
    };
    const bool among_frames = std::filesystem::exists(path, ignored) &&
                              is_input(std::filesystem::absolute(path, ignored).parent_path());
    if (is_input(path) || among_frames) {
      fail("the output {} is also an input; give -o another name", in_quotes(path));
    }
  }
  return path;
}

void print_notes(const std::vector<std::string>& notes) {
  for (const std::string& note : notes) {
    std::cerr << "headscope: " << excerpt(note, 2000) << '\n';
  }
}

void add_format(const Command& command, std::string& format) {
  command.option("--format", &format, "FORMAT",
                 "table (the default), csv, json, or targets: block,head lines");
}

void RunArguments::add_to(const Command& command) {
  command.required("RUN", &run, "", "A run file");
  add_selection(command, selection, averages);
}

void PairArguments::add_to(const Command& command) {
  command.required("RUN_A", &a, "", "A run file");
  command.required("RUN_B", &b, "", "The run to compare it with; differences are A - B");
  add_selection(command, selection);
}

void CompareArguments::add_to(const Command& command) {
  PairArguments::add_to(command);
  command.option("--metric", &metric, "METRIC", "Default: entropy");
  command.option("--mode", &mode, "MODE", "absolute (the default), relative_pct or zscore");
}

Comparison CompareArguments::compute() const {
  return compare_column(open_run(a), open_run(b), metric, mode, selection);
}

void MaskArguments::add_to(const Command& command) {
  RunArguments::add_to(command);
  command.section("Zone");
  command.option("--mask", &mask, "PATH",
                 "A picture, or a clip or folder of frames that follows a subject");
  command.option("--box", &box, "L,T,R,B", "In place of a mask: shares of the frame, or pixels");
  command.option("--frame-size", &frame_size, "WxH", "For a box in pixels (default: 32 a token)");
  command.option("--threshold", &options.threshold, "X",
                 "How much of a token must be covered (default: 0.5)");
  command.flag("--invert", options.invert, "Take the dark or transparent part");
  command.flag("--first-frame", options.aggregate_time, "Count only frame 0");
  command.section("Options");
}

ZoneMask MaskArguments::zone_mask() const {
  if (mask.has_value() == box.has_value()) fail("give the zone as either --mask or --box");
  ZoneMask result = options;
  if (box) result.shape = parse_box(*box, frame_size);
  if (mask) result.shape = open_clip(path_from_utf8(*mask));
  return result;
}

void ZoneArguments::add_to(const Command& command) {
  MaskArguments::add_to(command);
  command.option("--mode", &zone.mode, "MODE",
                 "key_mass (the default), query_mass, both or within");
  command.option("--word", &zone.word, "WORD",
                 "For query_mass: a probe's name, or text tokens such as 3-4");
}

ZoneRanking ZoneArguments::compute() const {
  return rank_zone(open_run(run), zone_mask(), zone, selection, ProgressBar("ranking").execution());
}

void RoleArguments::add_to(const Command& command) {
  RunArguments::add_to(command);
  command.section("Roles");
  command.option("--only", &options.only, "ROLE",
                 "List only spatial, temporal, sink, conditioning or diffuse heads");
  command.option("--threshold", &options.threshold, "X",
                 "The excess over uniform attention that earns a role (default: 0.2)");
  command.option("--window-queries", &options.window_queries, "N",
                 "For the window test of heads with v kept; 0 leaves it out (default: 64)");
}

Roles RoleArguments::compute() const {
  return find_roles(open_run(run), options, selection, ProgressBar("testing").execution());
}

void RegionArguments::add_to(const Command& command) {
  MaskArguments::add_to(command);
  add_mean_heads(command, mean_heads);
}

Maps RegionArguments::compute() const {
  const Maps maps =
      region_probe(open_run(run), zone_mask(), selection, ProgressBar("probing").execution());
  return mean_heads ? mean_over_heads(maps) : maps;
}

void WordArguments::add_to(const Command& command) {
  RunArguments::add_to(command);
  command.option("--word", &words, "WORD",
                 "A probe's name, text tokens such as 3-4, or cat=3-4; repeat it for more "
                 "(default: all probes)");
  command.flag("--per-head", per_head, "Keep the heads apart (default: their mean)");
}

Maps WordArguments::compute() const {
  std::vector<Word> parsed;
  for (const std::string& word : words) {
    parsed.push_back(parse_word(word));
  }
  const Maps maps = word_maps(open_run(run), parsed, selection, ProgressBar("probing").execution());
  return per_head ? maps : mean_over_heads(maps);
}

void PointArguments::add_to(const Command& command) {
  RunArguments::add_to(command);
  command.required("--at", &point, "F,R,C",
                   "The query's latent frame, row and column, or its token number");
  add_mean_heads(command, mean_heads);
}

Maps PointArguments::compute() const {
  const Maps maps =
      point_probe(open_run(run), parse_point(point), selection, ProgressBar("probing").execution());
  return mean_heads ? mean_over_heads(maps) : maps;
}

}  // namespace headscope::cli
