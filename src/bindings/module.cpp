#include "bindings/bindings.h"
#include "cli/command.h"
#include "headscope/error.h"
#include "headscope/metrics.h"
#include "headscope/selectors.h"
#include "headscope/version.h"

namespace hs = headscope;
namespace nb = nanobind;

namespace {

/// A message may quote bytes of a file that are not UTF-8, which nanobind would refuse.
void raise_in_python(const std::exception_ptr& thrown, void* type) {
  try {
    std::rethrow_exception(thrown);
  } catch (const hs::Error& error) {
    const nb::object message = nb::bytes(error.what()).attr("decode")("utf-8", "replace");
    PyErr_SetObject(static_cast<PyObject*>(type), message.ptr());
  }
}

}  // namespace

NB_MODULE(_core, module) {
  module.doc() = "Headscope's native core. Private: use the headscope package.";
  nb::set_leak_warnings(false);  // PyTorch keeps users' globals, and runs in them, past exit.
  const nb::exception<hs::Error> error(module, "Error", PyExc_ValueError);
  error.attr("__doc__") = "Bad input, or a file that cannot be read or written.";
  nb::register_exception_translator(&raise_in_python, error.ptr());

  std::vector<std::string_view> metrics;
  metrics.reserve(hs::kMetrics.size());
  for (const hs::MetricInfo& metric : hs::kMetrics) {
    metrics.push_back(metric.name);
  }
  module.attr("METRICS") = metrics;
  module.attr("MAX_HEAD_SIZE") = hs::kMaxHeadSize;
  module.attr("VERSION") = hs::kVersion;
  module.def("cpu_instruction_set", &hs::cpu_instruction_set);
  module.def("parse_size", &hs::parse_size);
  module.def("swap_progress", &hs::bindings::swap_progress, nb::arg("report").none());
  module.def("parse_targets", [](std::string_view text, int num_blocks, int num_heads) {
    return hs::Targets(text).resolve(num_blocks, num_heads);
  });
  module.def("indices_below", [](std::string_view text, int64_t count) {
    return hs::IndexList(text, "index").below(count);
  });
  module.def("run_command", [](const std::vector<nb::bytes>& words) {
    std::vector<std::string> arguments;
    arguments.reserve(words.size());
    for (const nb::bytes& word : words) {
      arguments.emplace_back(word.c_str(), word.size());
    }
    return hs::cli::run(arguments);
  });

  hs::bindings::bind_kernels(module);
  hs::bindings::bind_backends(module);
  hs::bindings::bind_decoder(module);
  hs::bindings::bind_run(module);
  hs::bindings::bind_recorder(module);
  hs::bindings::bind_analysis(module);
  hs::bindings::bind_figures(module);
  hs::bindings::bind_steer(module);
  hs::bindings::bind_causes(module);
}
