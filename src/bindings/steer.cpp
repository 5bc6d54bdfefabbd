#include "bindings/bindings.h"
#include "headscope/conditioning.h"
#include "headscope/diagnosis.h"
#include "headscope/plots.h"
#include "headscope/steering.h"
#include "steer/marker.h"

namespace headscope::bindings {
namespace {

/// The array, and the name of its dtype, since bfloat16 crosses as int16.
std::pair<OutputArray, std::string_view> with_dtype(const Tensor& tensor) {
  return {to_numpy(tensor), name_of(tensor.dtype())};
}

void bind_edits(nb::module_& module) {
  bind_names<EditKind>(module, "EditKind", kEditNames);
  nb::class_<Edit>(module, "Edit")
      .def(nb::init<>())
      .def(nb::init<const Edit&>())
      .def_rw("kind", &Edit::kind)
      .def_rw("targets", &Edit::targets)
      .def_rw("stream", &Edit::stream)
      .def_rw("steps", &Edit::steps)
      .def_rw("stages", &Edit::stages)
      .def_rw("passes", &Edit::passes)
      .def_rw("rows", &Edit::rows)
      .def_rw("zone", &Edit::zone)
      .def_rw("qk", &Edit::qk)
      .def_rw("vo", &Edit::vo)
      .def_rw("source", &Edit::source)
      .def_rw("source_path", &Edit::source_path)
      .def_rw("source_step", &Edit::source_step)
      .def_rw("source_stage", &Edit::source_stage)
      .def_rw("blend", &Edit::blend)
      .def_rw("use", &Edit::use)
      .def_rw("similarity", &Edit::similarity)
      .def_rw("keep", &Edit::keep)
      .def_rw("live_factors", &Edit::live_factors)
      .def_rw("scale", &Edit::scale)
      .def_rw("budget", &Edit::budget)
      .def_rw("seed", &Edit::seed)
      .def_rw("warmup", &Edit::warmup)
      .def_rw("frames", &Edit::frames)
      .def_rw("seconds", &Edit::seconds)
      .def_rw("fade", &Edit::fade)
      .def_rw("fps", &Edit::fps)
      .def_rw("tokens", &Edit::tokens)
      .def_rw("keys", &Edit::keys)
      .def_rw("words", &Edit::words)
      .def_rw("weight", &Edit::weight)
      .def_rw("outside", &Edit::outside)
      .def_rw("mask", &Edit::mask)
      .def_rw("strength", &Edit::strength)
      .def_rw("grid", &Edit::grid)
      .def("validate", &Edit::validate)
      .def("describe", &Edit::describe);
  module.def("save_recipe", &save_recipe);
  module.def("load_recipe", &load_recipe, nb::arg("path"), nb::arg("vet").none() = nb::none());
}

void bind_plans(nb::module_& module) {
  bind_names<ActionKind>(
      module, "ActionKind",
      std::array<std::string_view, 7>{"scale_queries", "transfer", "freeze", "skip", "scale_output",
                                      "drop_module", "patch"});
  nb::class_<Tensor>(module, "Tensor")
      .def("array", &with_dtype)
      .def_prop_ro("shape", &Tensor::shape)
      .def_prop_ro("bytes", &Tensor::byte_size);
  nb::class_<Borrowed>(module, "Borrowed")
      .def_ro("values", &Borrowed::values)
      .def_ro("first", &Borrowed::first);
  nb::class_<Resampling>(module, "Resampling")
      .def_ro("index", &Resampling::index)
      .def_ro("weight", &Resampling::weight);
  nb::class_<Action>(module, "Action")
      .def_ro("kind", &Action::kind)
      .def_ro("row", &Action::row)
      .def_ro("heads", &Action::heads)
      .def_ro("amount", &Action::amount)
      .def_ro("live_factors", &Action::live_factors)
      .def_ro("gate", &Action::gate)
      .def_prop_ro("is_soft", &Action::is_soft)
      .def_ro("output", &Action::output)
      .def_ro("shares", &Action::shares)
      .def_ro("q", &Action::q)
      .def_ro("k", &Action::k)
      .def_ro("v", &Action::v)
      .def_ro("compared_q", &Action::compared_q)
      .def_ro("similarity", &Action::similarity)
      .def_ro("map", &Action::map)
      .def_ro("keys_to_source", &Action::keys_to_source)
      .def_ro("queries_to_source", &Action::queries_to_source)
      .def_ro("queries_from_source", &Action::queries_from_source);
  nb::class_<SparseHeads>(module, "SparseHeads")
      .def_ro("heads", &SparseHeads::heads)
      .def_ro("options", &SparseHeads::options);
  nb::class_<RowWork>(module, "RowWork")
      .def_ro("first_row", &RowWork::first_row)
      .def_ro("rows", &RowWork::rows)
      .def_ro("dense", &RowWork::dense)
      .def_ro("sparse", &RowWork::sparse);
  nb::class_<SteerPlan>(module, "SteerPlan")
      .def(nb::init<>())
      .def_ro("actions", &SteerPlan::actions)
      .def_ro("routes", &SteerPlan::routes)
      .def("append", &SteerPlan::append)
      .def_prop_ro("is_sparse", [](const SteerPlan& plan) { return !plan.sparse.empty(); })
      .def("work", &SteerPlan::work);
  nb::class_<QuerySlice>(module, "QuerySlice").def(nb::init<int64_t, int64_t>());
}

void bind_steering(nb::module_& module) {
  nb::class_<Steering>(module, "Steering")
      .def(nb::init<const std::vector<Edit>&, const std::vector<Stream>&, const BlockLists&>(),
           nb::arg("edits"), nb::arg("streams"), nb::arg("block_lists") = BlockLists())
      .def("check_targets", &Steering::check_targets)
      .def("begin_forward", &Steering::begin_forward)
      .def("expect", &Steering::expect)
      .def("replaces_stg", &Steering::replaces_stg)
      .def("added_stg", &Steering::added_stg)
      .def("weights_references", &Steering::weights_references)
      .def("reference_terms", &Steering::reference_terms)
      .def("edits", &Steering::edits)
      .def("heads_to_hold", &Steering::heads_to_hold)
      .def("hold",
           [](Steering& steering, const CallShape& call, const QuerySlice& slice,
              const Call& heads) { steering.hold(call, slice, inputs_of({heads}, true).front()); })
      .def("plan", &Steering::plan)
      .def("attend",
           [](Steering& steering, Stream stream, int block, const Call& call) {
             return steering.attend(stream, block, inputs_of({call}, true).front(),
                                    interruptible());
           })
      .def("add_hidden", &Steering::add_hidden)
      .def("end_forward", &Steering::end_forward)
      .def("finish", &Steering::finish)
      .def("warnings", &Steering::warnings);
}

void bind_routes(nb::module_& module) {
  nb::class_<RoutedPhrase>(module, "RoutedPhrase")
      .def_ro("begin", &RoutedPhrase::begin)
      .def_ro("end", &RoutedPhrase::end)
      .def_ro("weight", &RoutedPhrase::weight)
      .def_ro("frames", &RoutedPhrase::frames)
      .def_ro("seconds", &RoutedPhrase::seconds)
      .def_ro("region", &RoutedPhrase::region);
  nb::class_<RoutedPrompt>(module, "RoutedPrompt")
      .def_ro("plain", &RoutedPrompt::plain)
      .def_ro("phrases", &RoutedPrompt::phrases);
  module.def("parse_routed_prompt", &parse_routed_prompt);
  module.def("parse_marker", &parse_marker);
  module.def("plot_routes", &plot_routes);
  module.def("plot_route_plan", &plot_route_plan);
  module.attr("UNROUTED_SUFFIX") = kUnroutedSuffix;
}

void bind_guider(nb::module_& module) {
  const auto combine = [](const Guider& guider, nb::handle cond, nb::handle uncond,
                          nb::handle perturbed, nb::handle isolated) {
    const auto given = [](nb::handle array, const char* name) {
      return array.is_none() ? std::nullopt : std::optional(copy_to_tensor(array, name));
    };
    return to_numpy(guider.combine(copy_to_tensor(cond, "cond"), given(uncond, "uncond"),
                                   given(perturbed, "perturbed"), given(isolated, "isolated")));
  };
  nb::class_<Guider>(module, "Guider")
      .def(nb::init<>())
      .def_rw("cfg", &Guider::cfg)
      .def_rw("stg", &Guider::stg)
      .def_rw("modality", &Guider::modality)
      .def_rw("rescale", &Guider::rescale)
      .def_rw("skip_step", &Guider::skip_step)
      .def_rw("rescale_rows", &Guider::rescale_rows)
      .def("validate", &Guider::validate)
      .def("weight", &Guider::weight)
      .def("skips", &Guider::skips)
      .def("combine", combine, nb::arg("cond"), nb::arg("uncond").none(),
           nb::arg("perturbed").none(), nb::arg("isolated").none());
}

void bind_masks(nb::module_& module) {
  module.def("parse_perturbation_type", &parse_perturbation_type);
  nb::class_<KeepMask>(module, "KeepMask")
      .def(nb::init<const std::vector<Perturbations>&, int>())
      .def("values", [](const KeepMask& mask) { return to_numpy(mask.values().clone()); })
      .def("any_in_batch", &KeepMask::any_in_batch)
      .def("all_in_batch", &KeepMask::all_in_batch)
      .def("edits", &KeepMask::edits)
      .def("plot", &plot_keep_mask);

  module.def("reference_weights", [](const Edit& edit, const TokenLayout& grid) {
    std::vector<std::string> notes;
    const Tensor weights = reference_weights(edit.mask, grid, edit.strength, notes);
    return std::pair(to_numpy(weights), notes);
  });
  module.def("plot_reference_weights", [](nb::handle weights, const PlotOptions& options) {
    return plot_reference_weights(copy_to_tensor(weights, "weights"), options);
  });
  nb::class_<ConditionedSequence>(module, "ConditionedSequence")
      .def(nb::new_([](int64_t generated, int64_t other, const nb::list& weights) {
        ConditionedSequence sequence{generated, other};
        for (const nb::handle one : weights) {
          sequence.references.push_back(copy_to_tensor(one, "weights"));
        }
        return sequence;
      }))
      .def("mask", [](const ConditionedSequence& sequence) { return to_numpy(sequence.mask()); })
      .def("bias", [](const ConditionedSequence& sequence) { return to_numpy(sequence.bias()); });
}

}  // namespace

void bind_steer(nb::module_& module) {
  bind_edits(module);
  bind_plans(module);
  bind_steering(module);
  bind_routes(module);
  bind_guider(module);
  bind_masks(module);
  module.def("guidance_table", &guidance_table);
  module.def("guidance_summary", &guidance_summary);
  module.def("guidance_findings", &guidance_findings);
}

}  // namespace headscope::bindings
