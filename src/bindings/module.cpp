#include "bindings/bindings.h"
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
  error.attr("__doc__") = R"(Bad input, or a file that cannot be read or written.

Example:
    >>> try:
    ...     hs.load("missing.safetensors")
    ... except hs.Error as error:
    ...     message = str(error)
)";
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
  hs::bindings::bind_names<hs::BlockKind>(module, "BlockKind", hs::kBlockKindNames);
  nb::class_<hs::BlockList>(module, "BlockList")
      .def(nb::init<std::string, int, int, hs::BlockKind>())
      .def_ro("path", &hs::BlockList::path)
      .def_ro("first", &hs::BlockList::first)
      .def_ro("count", &hs::BlockList::count)
      .def_ro("kind", &hs::BlockList::kind);
  module.def("format_indices", &hs::format_indices);
  module.def(
      "parse_targets",
      [](std::string_view text, int num_blocks, int num_heads, const hs::BlockLists& lists) {
        return hs::Targets(text).numbered(lists).resolve(num_blocks, num_heads);
      },
      nb::arg("text"), nb::arg("num_blocks"), nb::arg("num_heads"),
      nb::arg("block_lists") = hs::BlockLists());
  module.def("indices_below", [](std::string_view text, int64_t count) {
    return hs::IndexList(text, "index").below(count);
  });

  hs::bindings::bind_kernels(module);
  hs::bindings::bind_sparse(module);
  hs::bindings::bind_devices(module);
  hs::bindings::bind_backends(module);
  hs::bindings::bind_decoder(module);
  hs::bindings::bind_run(module);
  hs::bindings::bind_recorder(module);
  hs::bindings::bind_clips(module);
  hs::bindings::bind_analysis(module);
  hs::bindings::bind_figures(module);
  hs::bindings::bind_steer(module);
  hs::bindings::bind_roles(module);
  hs::bindings::bind_sweep(module);
  hs::bindings::bind_tracks(module);
}
