#include "bindings/bindings.h"
#include "headscope/plots.h"

namespace headscope::bindings {

void bind_tracks(nb::module_& module) {
  nb::class_<TrackPoint>(module, "TrackPoint").def(nb::init<int, double, double>());
  nb::class_<TrackOptions>(module, "TrackOptions")
      .def(nb::init<>())
      .def_rw("frame_size", &TrackOptions::frame_size)
      .def_rw("best", &TrackOptions::best);
  nb::class_<Tracks>(module, "Tracks")
      .def_ro("remarks", &Tracks::remarks)
      .def("points", [](const Tracks& tracks) { return to_numpy(tracks.points); })
      .def("confidence", [](const Tracks& tracks) { return to_numpy(tracks.confidence); })
      .def("visible", [](const Tracks& tracks) { return to_numpy(tracks.visible); })
      .def("table", &Tracks::table)
      .def("head_table", &Tracks::head_table);
  module.def("track", [](const Run& run, const std::vector<TrackPoint>& points,
                         const TrackOptions& options, const Selection& selection) {
    return track(run, points, options, selection, interruptible());
  });
  module.def("plot_tracks", &plot_tracks);
}

}  // namespace headscope::bindings
