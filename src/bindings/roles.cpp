#include "bindings/bindings.h"
#include "headscope/plots.h"

namespace headscope::bindings {

void bind_roles(nb::module_& module) {
  nb::class_<RoleOptions>(module, "RoleOptions")
      .def(nb::init<>())
      .def_rw("threshold", &RoleOptions::threshold)
      .def_rw("only", &RoleOptions::only)
      .def_rw("window_queries", &RoleOptions::window_queries);
  nb::class_<Roles>(module, "Roles")
      .def_ro("remarks", &Roles::remarks)
      .def("counts", &Roles::counts)
      .def("table", &Roles::table, nb::arg("top").none());
  module.def("find_roles",
             [](const Run& run, const RoleOptions& options, const Selection& selection) {
               return find_roles(run, options, selection, interruptible());
             });
  module.def("plot_roles", &plot_roles);
}

}  // namespace headscope::bindings
