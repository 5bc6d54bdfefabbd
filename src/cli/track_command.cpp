#include <algorithm>
#include <iostream>

#include "cli/arguments.h"
#include "cli/commands.h"
#include "cli/progress_bar.h"
#include "core/paths.h"
#include "headscope/plots.h"

namespace headscope::cli {
namespace {

struct TrackArguments : RunArguments {
  std::vector<std::string> points;
  std::optional<std::string> frame_size;
  std::optional<std::string> frames;
  std::optional<std::string> output;
  TrackOptions options;
  std::string format = "table";
};

void save_picture(const Tracks& tracks, const TrackArguments& arguments,
                  const std::filesystem::path& path) {
  PlotOptions style{.frame_mode = "all"};
  if (arguments.frames) style.frames = open_clip(path_from_utf8(*arguments.frames));
  const Figure figure = plot_tracks(tracks, style);
  print_notes(figure.notes);
  figure.save(path);
}

void perform_track(const TrackArguments& arguments) {
  const TableFormat format = parse_table_format(arguments.format);
  std::optional<std::filesystem::path> picture;
  if (arguments.output) {
    picture = checked_output(*arguments.output, {arguments.run, arguments.frames.value_or("")});
    Figure::check_name(*picture);
  }
  std::vector<TrackPoint> points;
  std::ranges::transform(arguments.points, std::back_inserter(points), parse_track_point);
  TrackOptions options = arguments.options;
  if (arguments.frame_size) options.frame_size = parse_frame_size(*arguments.frame_size);

  const Tracks tracks = track(open_run(arguments.run), points, options, arguments.selection,
                              ProgressBar("tracking").execution());
  picture ? save_picture(tracks, arguments, *picture) : print_notes(tracks.remarks.notes);
  if (format == TableFormat::kText) std::cout << tracks.remarks.caption << "\n\n";
  const bool lists_heads = points.empty() || format == TableFormat::kTargets;
  write_table(lists_heads ? tracks.head_table() : tracks.table(), format, std::cout);
}

}  // namespace

void add_track_command(const Command& program) {
  const auto [command, arguments] = program.subcommand<TrackArguments>(
      "track", "Follow points through the clip, or rank the kept heads by how well they do that",
      "headscope track run.safetensors --at 0,120,80 --frame-size 512x256 -o tracks.png",
      perform_track);
  arguments->averages = false;
  arguments->add_to(command);
  command.section("Tracks");
  command.option("--at", &arguments->points, "F,X,Y",
                 "A point: its latent frame, and its place in pixels. Repeat it; with none, the "
                 "heads are listed");
  command.option("--frame-size", &arguments->frame_size, "WxH",
                 "Default: the size that the model makes");
  command.option("--best", &arguments->options.best, "N", "How many heads to use (default: 4)");
  command.option("-o,--output", &arguments->output, "FILE",
                 "Also draw the tracks, as .png or .svg");
  command.option("--frames", &arguments->frames, "PATH", "The video to draw them on");
  add_format(command, arguments->format);
}

}  // namespace headscope::cli
