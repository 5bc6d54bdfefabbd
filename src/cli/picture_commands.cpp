// `plot` and `report`.
#include <iostream>

#include "cli/arguments.h"
#include "cli/commands.h"
#include "cli/progress_bar.h"
#include "core/paths.h"
#include "headscope/plots.h"
#include "headscope/report.h"

namespace headscope::cli {
namespace {

/// Which options a picture takes.
enum class Kind { kHeatmap, kCurves, kPanels, kGrid };

struct Style {
  PlotOptions options;
  std::optional<std::string> frames;
  double scale = 1;

  void add_to(const Command& command, Kind kind) {
    command.section("Picture");
    command.option("--title", &options.title, "TEXT", "In place of its own");
    command.option("--colormap", &options.colormap, "NAME",
                   "viridis, inferno, magma, plasma, hot, turbo, gray, coolwarm or diverging");
    command.option("--scale", &scale, "X", "Multiplies a PNG's resolution (default: 1)");
    if (kind == Kind::kCurves || kind == Kind::kPanels) {
      command.option("--width", &options.width, "N", "Of a chart of curves (default: 760 pixels)");
      command.option("--height", &options.height, "N", "Of a chart of curves (default: 420)");
    }
    if (kind == Kind::kCurves) return;
    command.option("--cell-size", &options.cell_size, "N",
                   "The height of a head's cell or map, in pixels");
    command.option("--percentile", &options.percentile, "X",
                   "Where the colours end, such as 0.98; 1 is the highest value");
    if (kind == Kind::kHeatmap) return;
    command.option(
        "--frame-mode", &options.frame_mode, "MODE",
        "mean (the default), max, first, all, sequence (a file each), or frames such as 3,7");
    command.option("--normalize", &options.normalize, "MODE",
                   "per_cell (the default), per_block, per_head or global");
    command.option("--frames", &frames, "PATH",
                   "Lay the maps over these video frames: a folder or an image");
    command.option("--opacity", &options.opacity, "X",
                   "Of the maps over the frames (default: 0.6)");
    if (kind == Kind::kPanels) return;
    command.option("--upsample", &options.upsample, "N", "Pixels a token");
    command.option("--padding", &options.padding, "N", "Pixels between cells (default: 2)");
    command.flag("--no-labels", options.labels, "Draw only the cells");
  }
};

template <typename Source>
struct PlotArguments {
  Source source;
  Style style;
  std::string output;
};

template <typename Source>
void add_plot(const Command& plot, const char* name, Kind kind, const char* summary,
              const char* example, Figure (*draw)(const Source&, const PlotOptions&)) {
  const auto perform = [draw](const PlotArguments<Source>& arguments) {
    const Style& style = arguments.style;
    std::vector<std::string> inputs = arguments.source.inputs();
    if (style.frames) inputs.push_back(*style.frames);
    const std::filesystem::path output = checked_output(arguments.output, inputs);
    Figure::check_name(output);
    PlotOptions options = style.options;
    if (style.frames) options.frames = open_clip(path_from_utf8(*style.frames));
    const Figure figure = draw(arguments.source, options);
    print_notes(figure.notes);
    print_notes(figure.font_warnings_for(output));
    for (const std::filesystem::path& written : figure.save(output, style.scale)) {
      std::cout << utf8(written) << '\n';
    }
  };
  const auto [command, arguments] = plot.subcommand<PlotArguments<Source>>(
      name, summary, std::string("headscope plot ") + name + " " + example + " -o picture.png",
      perform);
  command.required("-o,--output", &arguments->output, "FILE",
                   "A .png or .svg, or .npy for the numbers behind it");
  arguments->source.add_to(command);
  arguments->style.add_to(command, kind);
}

struct MetricArguments : RunArguments {
  std::string metric = "entropy";

  void add_to(const Command& command) {
    RunArguments::add_to(command);
    command.option("--metric", &metric, "METRIC", "Default: entropy");
  }
};

struct GridArguments : RunArguments {
  std::string view = "key_map";

  void add_to(const Command& command) {
    RunArguments::add_to(command);
    command.option("--view", &view, "VIEW", "key_map (the default), query_map or diff");
  }
};

Maps read_maps(const RunArguments& source, std::string_view view) {
  return maps_of_view(open_run(source.run), view, source.selection,
                      ProgressBar("reading").execution());
}

template <typename Source>
Figure draw_panels(const Source& source, const PlotOptions& options) {
  return plot_maps(source.compute(), options);
}

void add_plots(const Command& program) {
  const Command plot = program.group("plot", "Draw a picture as PNG or SVG");
  add_plot<MetricArguments>(
      plot, "metrics", Kind::kHeatmap, "A metric of every head", "run.safetensors --metric tube",
      [](const MetricArguments& source, const PlotOptions& options) {
        return plot_column(open_run(source.run), source.metric, source.selection, options);
      });
  add_plot<MetricArguments>(plot, "evolution", Kind::kCurves,
                            "A metric of some heads over the steps",
                            "run.safetensors --targets 24:0,4,8",
                            [](const MetricArguments& source, const PlotOptions& options) {
                              return plot_column_evolution(open_run(source.run), source.metric,
                                                           source.selection, options);
                            });
  add_plot<RunArguments>(plot, "key-map", Kind::kPanels, "What some heads look at",
                         "run.safetensors --block 24 --frames frames/",
                         [](const RunArguments& source, const PlotOptions& options) {
                           return plot_maps(read_maps(source, "key_map"), options);
                         });
  add_plot<RunArguments>(plot, "query-map", Kind::kPanels, "Where some heads look sharply from",
                         "run.safetensors --targets 24:12 --frame-mode all",
                         [](const RunArguments& source, const PlotOptions& options) {
                           return plot_maps(read_maps(source, "query_map"), options);
                         });
  add_plot<GridArguments>(plot, "grid", Kind::kGrid, "The maps of all heads at once",
                          "run.safetensors --view query_map",
                          [](const GridArguments& source, const PlotOptions& options) {
                            return plot_grid(read_maps(source, source.view), options);
                          });
  add_plot<CompareArguments>(plot, "compare", Kind::kHeatmap,
                             "How a metric differs between two runs",
                             "a.safetensors b.safetensors --mode zscore",
                             [](const CompareArguments& source, const PlotOptions& options) {
                               return plot_comparison(source.compute(), options);
                             });
  add_plot<ZoneArguments>(plot, "zone", Kind::kHeatmap, "Every head's attention on a zone",
                          "run.safetensors --mask face.png",
                          [](const ZoneArguments& source, const PlotOptions& options) {
                            return plot_zone(source.compute(), options);
                          });
  add_plot<RoleArguments>(plot, "roles", Kind::kHeatmap, "Every head's role", "run.safetensors",
                          [](const RoleArguments& source, const PlotOptions& options) {
                            return plot_roles(source.compute(), options);
                          });
  add_plot<WordArguments>(plot, "words", Kind::kPanels, "Where each word is attended",
                          "run.safetensors --word fox=2", draw_panels);
  add_plot<PointArguments>(plot, "point", Kind::kPanels, "What one query looks at",
                           "run.safetensors --at 3,10,20", draw_panels);
  add_plot<RegionArguments>(plot, "region", Kind::kPanels,
                            "The audio moments, or other keys, that a region attends to",
                            "run.safetensors --mask mouth.png", draw_panels);
}

struct ReportArguments {
  std::string run;
  std::optional<std::string> output;
  std::optional<std::string> against;
  std::optional<std::string> frames;
  ReportOptions options;
};

void perform_report(const ReportArguments& arguments) {
  const auto stem_of = [](const std::string& path) { return utf8(path_from_utf8(path).stem()); };
  const Run run = open_run(arguments.run);
  const std::string beside_run = utf8(path_from_utf8(arguments.run).replace_extension(".html"));
  const std::filesystem::path output = checked_output(
      arguments.output.value_or(beside_run), {arguments.run, arguments.frames.value_or("")});
  ReportOptions options = arguments.options;
  if (options.title.empty()) options.title = stem_of(arguments.run);
  if (arguments.frames) options.frames = open_clip(path_from_utf8(*arguments.frames));
  const Run against = arguments.against ? open_run(*arguments.against) : Run();
  if (arguments.against) {
    options.against = &against;
    options.against_name = stem_of(*arguments.against);
  }
  write_report(run, output, options, ProgressBar("writing").execution());
  std::cout << utf8(output) << '\n';
}

void add_report(const Command& program) {
  const auto [command, arguments] = program.subcommand<ReportArguments>(
      "report", "Write an interactive HTML page that works offline",
      "headscope report run.safetensors --against other.safetensors --frames frames/",
      perform_report);
  ReportOptions& options = arguments->options;
  command.required("RUN", &arguments->run, "", "A run file");
  command.option("-o,--output", &arguments->output, "FILE", "Default: the run's name with .html");
  command.option("--against", &arguments->against, "RUN", "A second run to compare it with");
  command.option("--frames", &arguments->frames, "PATH",
                 "The video's frames: a folder or an image");
  command.option("--streams,--stream", &options.streams, "NAMES",
                 "Only these, which leaves more room for maps (default: all)");
  command.option("--passes,--pass", &options.passes, "NAMES", "Likewise");
  command.option("--stage", &options.stage, "N", "Likewise");
  command.option("--targets", &options.targets, "TARGETS",
                 "Heads that get per-frame maps before the leading ones");
  command.option("--max-size", &options.max_size, "SIZE", "Default: 30MB");
  command.option("--title", &options.title, "TEXT", "Default: the run's name");
}

}  // namespace

void add_picture_commands(const Command& program) {
  add_plots(program);
  add_report(program);
}

}  // namespace headscope::cli
