#include "headscope/backends.h"

#include <nanobind/stl/set.h>

#include "bindings/bindings.h"
#include "kernels/cuda/job.h"
#include "store/file.h"

namespace headscope::bindings {
namespace {

using namespace nb::literals;

void bind_selection(nb::module_& module) {
  bind_names<Backend>(module, "Backend", kBackendNames);
  nb::class_<Platform>(module, "Platform")
      .def(nb::init<std::string, int, std::set<std::string>, std::optional<std::string>>(),
           "device"_a, "capability"_a, "packages"_a, "cuda_fault"_a.none())
      .def_ro("packages", &Platform::packages);
  nb::class_<CallKind>(module, "CallKind").def(nb::new_([](const Call& call) {
    return CallKind::of(call.input);
  }));
  nb::class_<Choice>(module, "Choice")
      .def_ro("backend", &Choice::backend)
      .def_ro("reason", &Choice::reason);
  module.def("refusal", &refusal);
  module.def("cuda_coverage_gap", &cuda_coverage_gap);
  module.def("choose_backend", &choose_backend);
  module.def("choose_engine", &choose_engine);
  module.def("parse_backend_name", &parse_backend_name);
  module.def("parse_engine_name", &parse_engine_name);
  module.attr("MAX_MPS_SCORES") = kMaxMpsScores;
  module.def("largest_piece", [](std::array<int64_t, 3> whole, int64_t keys, int64_t max_scores) {
    const Piece piece = largest_piece({whole[0], whole[1], whole[2]}, keys, max_scores);
    return std::array{piece.batch, piece.heads, piece.queries};
  });
}

void bind_machine(nb::module_& module) {
  nb::class_<GpuSurvey>(module, "GpuSurvey")
      .def(nb::new_(&survey_gpus))
      .def_ro("built_with", &GpuSurvey::built_with)
      .def_ro("driver", &GpuSurvey::driver)
      .def_ro("fault", &GpuSurvey::fault);
  module.def("check_cuda", [](int device) { return check_engine(Engine::kCuda, device); });
  module.def("examine_machine", [] { return to_dicts(examine_machine()); });
  module.def("cache_folder", &cache_folder);
}

void bind_cuda_job(nb::module_& module) {
  using cuda::Job;
  using Results = nb::ndarray<float, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
  // Memory and streams cross as addresses. So may another launcher, which the tests give.
  const auto launch = [](const Job& job, std::array<uintptr_t, 4> buffers, int device,
                         uintptr_t stream, uintptr_t launcher) {
    const auto [indices, scratch, results, output] = buffers;
    job.launch(
        {reinterpret_cast<const int32_t*>(indices), reinterpret_cast<float*>(scratch),
         reinterpret_cast<float*>(results), reinterpret_cast<void*>(output), device,
         reinterpret_cast<void*>(stream)},
        launcher != 0 ? reinterpret_cast<cuda::Launcher>(launcher) : headscope_launch_kernels);
  };
  nb::class_<Job>(module, "CudaJob")
      .def(nb::new_(
               [](const std::vector<Call>& slices, const std::optional<ProfileOptions>& options) {
                 return Job(inputs_of(slices, false), options);
               }),
           "slices"_a, "options"_a.none())
      .def_prop_ro("indices", &Job::indices)
      .def_prop_ro("scratch_floats", &Job::scratch_floats)
      .def_prop_ro("result_floats", &Job::result_floats)
      .def("launch", launch)
      .def("finish", [](const Job& job, const Results& results) {
        const nb::gil_scoped_release release;
        return job.finish({results.data(), results.size()});
      });
}

}  // namespace

void bind_backends(nb::module_& module) {
  bind_selection(module);
  bind_machine(module);
  bind_cuda_job(module);
}

}  // namespace headscope::bindings
