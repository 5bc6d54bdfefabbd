#include "analysis/zone_mask.h"
#include "bindings/bindings.h"
#include "forward/step_tracker.h"
#include "headscope/plots.h"

namespace headscope::bindings {
namespace {

void bind_outputs(nb::module_& module) {
  nb::class_<Zone>(module, "Zone")
      .def(nb::new_(&zone_to_edit))
      .def_ro("tokens", &Zone::tokens)
      .def_ro("notes", &Zone::notes);
  module.def("copy_output", [](nb::handle array) { return copy_to_tensor(array, "the output"); });
  module.def("sketch_of", &sketch_of);
  module.def("measure_change", &measure_change, nb::arg("plain"), nb::arg("edited"),
             nb::arg("grid").none(), nb::arg("zone").none(), nb::arg("axes"));
  module.def("find_output_axes", &find_output_axes, nb::arg("output"), nb::arg("grid").none());
  nb::class_<StepTracker>(module, "StepTracker")
      .def(nb::init<>())
      .def("advance", &StepTracker::advance)
      .def("layouts_of",
           [](const StepTracker& tracker, const CallShape& call) -> Stage {
             return *tracker.layouts_of(call, 0);
           })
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

void bind_trials(nb::module_& module) {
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
      .def_rw("block_lists", &SweepOptions::block_lists, nb::rv_policy::copy)
      .def("check", &Sweep::check, nb::arg("heads_of_block").none());
  nb::class_<Trial>(module, "Trial").def_ro("heads", &Trial::heads).def_ro("seed", &Trial::seed);
  nb::class_<SweepResult::Row>(module, "SweepRow")
      .def_prop_ro("by_seed", [](const SweepResult::Row& row) { return row.effect.by_seed; })
      .def_prop_ro("control_by_seed",
                   [](const SweepResult::Row& row) { return row.control.by_seed; });
  nb::class_<SweepResult>(module, "SweepResult")
      .def_ro("score", &SweepResult::score)
      .def_ro("rows", &SweepResult::rows)
      .def_ro("agreement", &SweepResult::agreement)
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

void bind_attribution(nb::module_& module) {
  module.def(
      "probe_for",
      [](const Tensor& output, std::string_view score, uint64_t seed,
         const std::optional<TokenLayout>& grid, const Zone* zone, std::string_view axes) {
        return to_numpy(probe_for(output, score, seed, grid, zone, axes));
      },
      nb::arg("output"), nb::arg("score"), nb::arg("seed"), nb::arg("grid").none(),
      nb::arg("zone").none(), nb::arg("axes"));
  nb::class_<GateGradients>(module, "GateGradients")
      .def(nb::new_([](Stream stream, int block, int first_head, int step, int output,
                       const Floats& values) {
        return GateGradients{stream, block, first_head, step, output, shared_with(values).clone()};
      }));
  nb::class_<AttributionOptions>(module, "AttributionOptions")
      .def(nb::init<>())
      .def_rw("targets", &AttributionOptions::targets)
      .def_rw("seeds", &AttributionOptions::seeds)
      .def_rw("is_signed", &AttributionOptions::is_signed)
      .def_rw("setting", &AttributionOptions::setting)
      .def_rw("journal", &AttributionOptions::journal)
      .def_rw("process", &AttributionOptions::process)
      .def_rw("block_lists", &AttributionOptions::block_lists, nb::rv_policy::copy);
  using Row = AttributionResult::Row;
  nb::class_<Row>(module, "AttributionRow")
      .def_prop_ro("by_seed", [](const Row& row) { return row.effect.by_seed; })
      .def_prop_ro("stream", [](const Row& row) { return row.stream; })
      .def_ro("by_step", &Row::by_step);
  nb::class_<AttributionResult>(module, "AttributionResult")
      .def_ro("rows", &AttributionResult::rows)
      .def_ro("steps", &AttributionResult::steps)
      .def_ro("remarks", &AttributionResult::remarks)
      .def("streams", &AttributionResult::streams)
      .def("table", &AttributionResult::table)
      .def("part", &AttributionResult::part, nb::arg("stream").none(), nb::arg("step").none());
  nb::class_<Attribution>(module, "Attribution")
      .def(nb::init<AttributionOptions>())
      .def("pending", &Attribution::pending)
      .def("seed_to_confirm", &Attribution::seed_to_confirm)
      .def("add", &Attribution::add)
      .def("share", &Attribution::share)
      .def("adopt", &Attribution::adopt)
      .def("tidy", &Attribution::tidy)
      .def("result", &Attribution::result);
  module.def("add_estimates", &add_estimates);
  module.def("plot_attribution", &plot_attribution);
}

}  // namespace

void bind_sweep(nb::module_& module) {
  bind_outputs(module);
  bind_trials(module);
  bind_attribution(module);
}

}  // namespace headscope::bindings
