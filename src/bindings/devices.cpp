// For the engines that run on a device, where Python holds the memory.
#include "bindings/bindings.h"
#include "capture/kept.h"
#include "core/fail.h"
#include "kernels/cuda/job.h"

namespace headscope::bindings {
namespace {

using namespace nb::literals;

Profile profile_of(const ProfileShape& shape, const std::optional<Floats>& summaries,
                   const std::optional<Floats>& maps) {
  Profile profile = summaries ? profile_from(shape, {summaries->data(), summaries->size()})
                              : blank_metrics(shape);
  if (maps) set_maps(shape, shared_with(*maps), profile);
  return profile;
}

std::vector<std::vector<int>> probe_keys(const ProfilePlan& plan) {
  std::vector<std::vector<int>> probes;
  for (const ProbeKeys& probe : plan.probes) {
    probes.push_back(probe.keys);
  }
  return probes;
}

void bind_plan(nb::module_& module) {
  nb::class_<ProfileShape>(module, "ProfileShape")
      .def_ro("batch", &ProfileShape::batch)
      .def_ro("keys", &ProfileShape::keys)
      .def_ro("queries", &ProfileShape::queries)
      .def_ro("row_count", &ProfileShape::row_count)
      .def_ro("heads", &ProfileShape::heads)
      .def_ro("layout", &ProfileShape::layout)
      .def_prop_ro("first_probe_column", &first_probe_column)
      .def_prop_ro("column_count", &column_count)
      .def_prop_ro("probe_names",
                   [](const ProfileShape& shape) {
                     std::vector<std::string> names;
                     for (const ProbeKeys& probe : shape.probes) {
                       names.push_back(probe.name);
                     }
                     return names;
                   })
      .def_prop_ro("per_nat", &per_nat)
      .def_prop_ro("summary_floats", &summary_floats)
      .def_prop_ro("map_floats", &map_floats)
      .def("profile", &profile_of, "summaries"_a.none(), "maps"_a.none());

  nb::class_<ProfilePlan, ProfileShape>(module, "Plan")
      .def(nb::new_([](const std::vector<Call>& slices, const ProfileOptions& options) {
        return make_plan(inputs_of(slices, false), options);
      }))
      .def_ro("first_query", &ProfilePlan::first_query)
      .def_ro("rows", &ProfilePlan::rows)
      .def_prop_ro("probes", &probe_keys)
      .def_prop_ro("rows_on_grid", &rows_on_grid)
      .def("rows_in", [](const ProfilePlan& plan, const Call& slice) {
        SliceRows rows = rows_in_slice(plan, slice.input);
        return std::pair(rows.first_row, std::move(rows.queries));
      });
}

/// `rows` are the first batch row and the number of them.
cuda::Job make_job(const std::vector<Call>& slices, const std::optional<ProfileOptions>& options,
                   bool with_output, std::optional<std::pair<int64_t, int64_t>> rows) {
  std::vector<AttentionInput> inputs = inputs_of(slices, false);
  if (rows) inputs = select(inputs, rows->first, rows->second);
  for (AttentionInput& input : inputs) {
    if (!with_output) input.v.reset();
  }
  return {std::move(inputs), options};
}

void bind_cuda_job(nb::module_& module) {
  using cuda::Job;
  // Memory and streams cross as addresses. So may another launcher, which the tests give.
  const auto launch = [](const Job& job, std::array<uintptr_t, 5> buffers, int device,
                         uintptr_t stream, uintptr_t launcher) {
    const auto [indices, scratch, summaries, maps, output] = buffers;
    job.launch(
        {reinterpret_cast<const int32_t*>(indices), reinterpret_cast<std::byte*>(scratch),
         reinterpret_cast<float*>(summaries), reinterpret_cast<float*>(maps),
         reinterpret_cast<void*>(output), device, reinterpret_cast<void*>(stream)},
        launcher != 0 ? reinterpret_cast<cuda::Launcher>(launcher) : headscope_launch_kernels);
  };
  const auto shape_of_job = [](const Job& job) -> ProfileShape {
    if (!job.plan()) fail("this job makes no profile");
    return *job.plan();
  };
  nb::class_<Job>(module, "CudaJob")
      .def(nb::new_(&make_job), "slices"_a, "options"_a.none(), "with_output"_a, "rows"_a.none())
      .def_prop_ro("shape", shape_of_job)
      .def_prop_ro("indices", &Job::indices)
      .def_prop_ro("scratch_bytes", &Job::scratch_bytes)
      .def("launch", launch);
  module.def("is_readable_by_cuda", [](const Call& call, bool with_values) {
    const AttentionInput& input = call.input;
    const bool has_values = !with_values || (input.v && cuda::is_readable(*input.v));
    return has_values && cuda::is_readable(input.q) && cuda::is_readable(input.k);
  });
}

}  // namespace

void bind_devices(nb::module_& module) {
  bind_plan(module);
  bind_cuda_job(module);
}

}  // namespace headscope::bindings
