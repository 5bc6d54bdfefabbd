// Roles and sweeps.
#include "bindings/bindings.h"
#include "capture/step_tracker.h"
#include "headscope/plots.h"

namespace headscope::bindings {
namespace {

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

void bind_outputs(nb::module_& module) {
  nb::class_<Zone>(module, "Zone").def(nb::new_(&make_zone)).def_ro("tokens", &Zone::tokens);
  module.def("copy_output", [](nb::handle array) { return copy_to_tensor(array, "the output"); });
  module.def("sketch_of", &sketch_of);
  module.def("measure_change", &measure_change, nb::arg("plain"), nb::arg("edited"),
             nb::arg("grid").none(), nb::arg("zone").none());
  nb::class_<StepTracker>(module, "StepTracker")
      .def(nb::init<>())
      .def("advance", &StepTracker::advance)
      .def_prop_ro("stage", &StepTracker::stage)
      .def_prop_ro("step", &StepTracker::step);
  module.def("count_heads", [](const StageOutline& outline, Stream stream) {
    std::map<int, int> counts;
    for (const CallShape& call : outline.calls) {
      if (call.stream == stream) counts[call.block] = call.all_heads();
    }
    return counts;
  });
}

void bind_sweeps(nb::module_& module) {
  nb::class_<SweepOptions>(module, "SweepOptions")
      .def(nb::init<>())
      .def_rw("targets", &SweepOptions::targets)
      .def_rw("groups", &SweepOptions::groups)
      .def_rw("seeds", &SweepOptions::seeds)
      .def_rw("score", &SweepOptions::score)
      .def_rw("controls", &SweepOptions::controls)
      .def_rw("control_seed", &SweepOptions::control_seed)
      .def_rw("best_blocks", &SweepOptions::best_blocks)
      .def_rw("setting", &SweepOptions::setting)
      .def_rw("journal", &SweepOptions::journal)
      .def_rw("process", &SweepOptions::process)
      .def("check", &Sweep::check, nb::arg("heads_of_block").none());
  nb::class_<Trial>(module, "Trial").def_ro("heads", &Trial::heads).def_ro("seed", &Trial::seed);
  nb::class_<SweepResult::Row>(module, "SweepRow")
      .def_prop_ro("by_seed", [](const SweepResult::Row& row) { return row.effect.by_seed; })
      .def_prop_ro("control_by_seed",
                   [](const SweepResult::Row& row) { return row.control.by_seed; });
  nb::class_<SweepResult>(module, "SweepResult")
      .def_ro("score", &SweepResult::score)
      .def_ro("rows", &SweepResult::rows)
      .def_ro("forwards", &SweepResult::forwards)
      .def_ro("exhaustive_forwards", &SweepResult::exhaustive_forwards)
      .def_ro("remarks", &SweepResult::remarks)
      .def("table", &SweepResult::table)
      .def("block_table", &SweepResult::block_table);
  nb::class_<Sweep>(module, "Sweep")
      .def(nb::init<SweepOptions, std::map<int, int>>())
      .def("pending", &Sweep::pending)
      .def("trial_to_confirm", &Sweep::trial_to_confirm)
      .def("confirm", &Sweep::confirm)
      .def("add_plain", &Sweep::add_plain)
      .def("add", &Sweep::add)
      .def("share", &Sweep::share)
      .def("adopt", &Sweep::adopt)
      .def("tidy", &Sweep::tidy)
      .def("result", &Sweep::result);
  module.def("plot_sweep", &plot_sweep);
}

}  // namespace

void bind_causes(nb::module_& module) {
  bind_roles(module);
  bind_outputs(module);
  bind_sweeps(module);
}

}  // namespace headscope::bindings
