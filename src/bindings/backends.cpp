#include "headscope/backends.h"

#include <nanobind/stl/set.h>

#include "bindings/bindings.h"
#include "cli/command.h"
#include "core/paths.h"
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
  const nb::exception<MaskRefusal> mask_refusal(module, "MaskRefusal", module.attr("Error"));
  mask_refusal.attr("__doc__") = "The backend that was named takes no mask.";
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
  module.attr("WITHOUT_CUDA_ADVICE") = std::string(kWithoutCudaAdvice);
  module.def("check_cuda", [](int device) { return check_engine(Engine::kCuda, device); });
  module.def("cache_folder", &cache_folder);
}

/// From a row of `table_of`, as a dict.
Finding finding_of(nb::handle row) {
  const auto text = [&](const char* key) { return nb::cast<std::string>(row[key]); };
  const auto number = [&](const char* key) {
    return nb::cast<std::optional<double>>(row.attr("get")(key));
  };
  return {.test_case = text("case"),
          .subject = text("backend"),
          .status = text("status"),
          .note = nb::cast<std::optional<std::string>>(row["note"]),
          .error = number("error"),
          .milliseconds = number("ms")};
}

/// An Error in Python is a wrong call of the command.
std::vector<Finding> findings_from(const nb::callable& check, const cli::BackendCases& cases) {
  std::vector<Finding> findings;
  try {
    for (const nb::handle row : check(cases)) {
      findings.push_back(finding_of(row));
    }
  } catch (const nb::python_error& error) {
    if (!error.matches(nb::module_::import_("headscope._core").attr("Error"))) throw;
    throw UsageError(nb::str(error.value()).c_str());
  }
  return findings;
}

int run_command(const std::vector<nb::bytes>& words, const std::optional<nb::callable>& check) {
  std::vector<std::string> arguments;
  arguments.reserve(words.size());
  for (const nb::bytes& word : words) {
    arguments.emplace_back(word.c_str(), word.size());
  }
  if (!check) return cli::run(arguments);
  return cli::run(arguments, {},
                  [&](const cli::BackendCases& cases) { return findings_from(*check, cases); });
}

void bind_doctor(nb::module_& module) {
  nb::class_<Measurement>(module, "Measurement")
      .def(nb::init<double, double>(), "error"_a, "seconds"_a);
  nb::class_<cli::BackendCases>(module, "BackendCases")
      .def_ro("device", &cli::BackendCases::device)
      .def_ro("tokens", &cli::BackendCases::tokens)
      .def_prop_ro("run",
                   [](const cli::BackendCases& cases) {
                     return cases.run ? std::optional(path_from_utf8(*cases.run)) : std::nullopt;
                   })
      .def_ro("head", &cli::BackendCases::head)
      .def_ro("step", &cli::BackendCases::step)
      .def_ro("row", &cli::BackendCases::row)
      .def_ro("dtype", &cli::BackendCases::dtype);
  module.attr("MACHINE_CASE") = kMachineCase;
  module.def("examine_backends", [](const std::string& test_case, const Platform& platform,
                                    const CallKind& call, const RunBackend& run) {
    return to_dicts(table_of(examine_backends(test_case, platform, call, run)));
  });
  module.def("run_command", &run_command, "words"_a, "check_backends"_a = nb::none());
}

}  // namespace

void bind_backends(nb::module_& module) {
  bind_selection(module);
  bind_machine(module);
  bind_doctor(module);
}

}  // namespace headscope::bindings
