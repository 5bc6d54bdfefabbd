#include "headscope/sparse.h"

#include "bindings/bindings.h"

namespace headscope::bindings {

void bind_sparse(nb::module_& module) {
  bind_names<DenseReason>(module, "DenseReason",
                          std::array<std::string_view, 7>{"none", "no_budget", "too_small", "mask",
                                                          "not_finite", "no_gain", "over_budget"});
  module.def("describe_dense_reason",
             [](DenseReason reason) { return kDenseReasons.at(static_cast<size_t>(reason)); });
  nb::class_<SparseOptions>(module, "SparseOptions")
      .def(nb::init<>())
      .def_rw("budget", &SparseOptions::budget)
      .def_rw("seed", &SparseOptions::seed)
      .def_rw("extra_before", &SparseOptions::extra_before)
      .def_ro("exact_before", &SparseOptions::exact_before)
      .def_ro("exact_after", &SparseOptions::exact_after)
      .def_rw("extra_after", &SparseOptions::extra_after);
  module.def("sparse_refusal", [](const Call& call, const SparseOptions& options) {
    return sparse_refusal(call.input, options);
  });
  module.def("sparse_attention", [](const Call& call, const SparseOptions& options, int threads) {
    const AttentionInput input = inputs_of({call}, true).front();
    const auto [output, report] =
        without_gil([&] { return sparse_attention(input, options, interruptible(threads)); });
    return std::tuple(to_numpy(output), to_numpy(report.density), to_numpy(report.error),
                      report.reasons);
  });
}

}  // namespace headscope::bindings
