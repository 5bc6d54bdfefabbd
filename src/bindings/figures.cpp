#include "bindings/bindings.h"
#include "headscope/plots.h"
#include "headscope/report.h"

namespace headscope::bindings {
namespace {

OutputArray pixel_array(Pixels pixels) {
  auto* kept = new Pixels(std::move(pixels));
  const nb::capsule owner(kept, [](void* one) noexcept { delete static_cast<Pixels*>(one); });
  const std::array<size_t, 3> shape = {static_cast<size_t>(kept->height),
                                       static_cast<size_t>(kept->width), sizeof(Colour)};
  return {kept->colours.data(), shape.size(), shape.data(), owner, nullptr, nb::dtype<uint8_t>()};
}

void bind_plots(nb::module_& module) {
  nb::class_<PlotOptions>(module, "PlotOptions")
      .def(nb::init<>())
      .def_rw("title", &PlotOptions::title)
      .def_rw("colormap", &PlotOptions::colormap)
      .def_rw("cell_size", &PlotOptions::cell_size)
      .def_rw("percentile", &PlotOptions::percentile)
      .def_rw("frame_mode", &PlotOptions::frame_mode)
      .def_rw("normalize", &PlotOptions::normalize)
      .def_rw("frames", &PlotOptions::frames)
      .def_rw("opacity", &PlotOptions::opacity)
      .def_rw("upsample", &PlotOptions::upsample)
      .def_rw("padding", &PlotOptions::padding)
      .def_rw("labels", &PlotOptions::labels)
      .def_rw("width", &PlotOptions::width)
      .def_rw("height", &PlotOptions::height);
  nb::class_<Figure>(module, "Figure")
      .def_ro("summary", &Figure::summary)
      .def_ro("notes", &Figure::notes)
      .def_prop_ro("pages", [](const Figure& figure) { return figure.pages.size(); })
      .def("values", [](const Figure& figure) { return to_numpy(figure.values); })
      .def("pixels", [](const Figure& figure, int page,
                        double scale) { return pixel_array(figure.pixels(page, scale)); })
      .def("png",
           [](const Figure& figure, int page, double scale) {
             const std::string file = figure.png(page, scale);
             return nb::bytes(file.data(), file.size());
           })
      .def("font_warnings", &Figure::font_warnings)
      .def("font_warnings_for", &Figure::font_warnings_for)
      .def("svg", &Figure::svg)
      .def("save", &Figure::save);

  module.def("plot_metric", &plot_column);
  module.def("plot_evolution", &plot_column_evolution);
  module.def("maps_of_view", [](const Run& run, std::string_view view, const Selection& selection) {
    return maps_of_view(run, view, selection, interruptible());
  });
  module.def("plot_comparison", &plot_comparison);
  module.def("plot_zone", &plot_zone);
  module.def("plot_maps", &plot_maps);
  module.def("plot_grid", &plot_grid);
}

/// The figures in a report are pixels.
std::vector<std::string> font_warnings_of(const ReportOptions& options) {
  std::vector<std::string> warnings;
  for (const ReportPart& part : options.parts) {
    for (const ReportPart::Item& item : part.items) {
      if (const auto* figure = std::get_if<Figure>(&item)) {
        std::ranges::move(figure->font_warnings_for("part.png"), std::back_inserter(warnings));
      }
    }
  }
  return warnings;
}

void bind_report(nb::module_& module) {
  nb::class_<ReportPart>(module, "ReportPart")
      .def(nb::init<std::string, std::vector<ReportPart::Item>>());
  nb::class_<ReportOptions>(module, "ReportOptions")
      .def(nb::init<>())
      .def_rw("parts", &ReportOptions::parts)
      .def_rw("title", &ReportOptions::title)
      .def_rw("frames", &ReportOptions::frames)
      .def_rw("streams", &ReportOptions::streams)
      .def_rw("passes", &ReportOptions::passes)
      .def_rw("stage", &ReportOptions::stage)
      .def_rw("targets", &ReportOptions::targets)
      .def_rw("max_size", &ReportOptions::max_size);
  const auto write = [](const Run& run, const Run* against, const std::filesystem::path& path,
                        ReportOptions options) {
    options.against = against;
    write_report(run, path, options, interruptible());
    nb::module_::import_("headscope._analysis.notes").attr("warn_of")(font_warnings_of(options));
  };
  module.def("write_report", write, nb::arg("run"), nb::arg("against").none(), nb::arg("path"),
             nb::arg("options"));
}

}  // namespace

void bind_figures(nb::module_& module) {
  bind_plots(module);
  bind_report(module);
}

}  // namespace headscope::bindings
