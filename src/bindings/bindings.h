#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <vector>

#include "headscope/attention.h"
#include "headscope/site.h"
#include "headscope/table.h"

namespace headscope::bindings {

namespace nb = nanobind;

using InputArray = nb::ndarray<nb::ro, nb::device::cpu>;
using OutputArray = nb::ndarray<nb::numpy>;

/// An attention call, with the Python arrays that its views point into.
struct Call {
  AttentionInput input;
  std::vector<InputArray> arrays;
  bool has_data = true;  ///< False if the tensors are on another device.
};

/// Views a CPU array, or a tuple (dtype name, shape, strides, address) of one on another device.
/// `name` is for error messages.
[[nodiscard]] TensorView view_of(nb::handle source, std::string_view name, Call& owner);

/// With `needs_data`, a call on another device is an error.
[[nodiscard]] std::vector<AttentionInput> inputs_of(const std::vector<Call>& calls,
                                                    bool needs_data);

/// Shares the tensor's memory. NumPy has no bfloat16, so that comes as int16 with the same bits.
[[nodiscard]] OutputArray to_numpy(const Tensor& tensor);

/// A contiguous copy of a floating CPU array, in its dtype.
[[nodiscard]] Tensor copy_to_tensor(nb::handle source, std::string_view name);

/// An array that is not so yet is copied.
using Floats = nb::ndarray<float, nb::c_contig, nb::device::cpu>;

/// The tensor keeps the array alive.
[[nodiscard]] Tensor shared_with(const Floats& array);

using Dicts = nb::typed<nb::list, nb::typed<nb::dict, nb::str, nb::any>>;

/// A dict for each row.
[[nodiscard]] Dicts to_dicts(const Table& table);

/// Lets Ctrl-C stop a job that runs without the GIL.
[[nodiscard]] Execution interruptible(int threads = 0);

template <typename Work>
auto without_gil(Work work) {
  const nb::gil_scoped_release release;
  return work();
}

template <typename Enum, size_t Count>
void bind_names(nb::module_& module, const char* name,
                const std::array<std::string_view, Count>& names) {
  nb::enum_<Enum> bound(module, name);
  for (size_t i = 0; i < Count; ++i) {
    bound.value(names[i].data(), static_cast<Enum>(i));
  }
}

/// Sets a Python function that jobs on this thread tell their progress, and which may raise to stop
/// them. Returns the one before, which the caller must put back.
nb::object swap_progress(nb::object report);

/// Python's `Stream`. There is one object for each stream, so `is` compares them.
struct StreamObject {
  Stream stream;
};

[[nodiscard]] nb::object object_of(Stream stream);

void bind_streams(nb::module_& module);
void bind_kernels(nb::module_& module);
void bind_sparse(nb::module_& module);
void bind_devices(nb::module_& module);
void bind_backends(nb::module_& module);
void bind_decoder(nb::module_& module);
void bind_run(nb::module_& module);
void bind_recorder(nb::module_& module);
void bind_clips(nb::module_& module);
void bind_analysis(nb::module_& module);
void bind_figures(nb::module_& module);
void bind_steer(nb::module_& module);
void bind_roles(nb::module_& module);
void bind_sweep(nb::module_& module);
void bind_tracks(nb::module_& module);

}  // namespace headscope::bindings

template <>
struct nanobind::detail::type_caster<headscope::Stream> {
  using Object = headscope::bindings::StreamObject;
  NB_TYPE_CASTER(headscope::Stream, const_name<Object>())

  bool from_python(handle source, uint8_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    if (!isinstance<Object>(source)) return false;
    value = inst_ptr<Object>(source)->stream;
    return true;
  }

  static handle from_cpp(headscope::Stream stream, rv_policy /*policy*/,
                         cleanup_list* /*cleanup*/) noexcept {
    try {
      return headscope::bindings::object_of(stream).release();
    } catch (const std::exception&) {
      return {};
    }
  }
};
