#include <array>
#include <chrono>

#include "bindings/bindings.h"
#include "core/fail.h"

namespace headscope::bindings {
namespace {

using Code = nb::dlpack::dtype_code;

constexpr std::array<std::pair<DType, Code>, 6> kCodes = {{{DType::kBool, Code::Bool},
                                                           {DType::kInt32, Code::Int},
                                                           {DType::kFloat16, Code::Float},
                                                           {DType::kBFloat16, Code::Bfloat},
                                                           {DType::kFloat32, Code::Float},
                                                           {DType::kFloat64, Code::Float}}};

nb::dlpack::dtype dlpack_dtype(DType dtype, Code code) {
  return {static_cast<uint8_t>(code), static_cast<uint8_t>(size_of(dtype) * 8), 1};
}

thread_local PyObject* progress_report = nullptr;

[[noreturn]] void refuse_dtype(std::string_view name, std::string_view dtype) {
  fail("{} has dtype {}; convert it to {}", name, dtype,
       name == "mask" ? "bool (true keeps), or to a float that is added to the scores"
                      : "float32, float16 or bfloat16");
}

}  // namespace

TensorView view_of(nb::handle source, std::string_view name, Call& owner) {
  std::tuple<std::string, Shape, Shape, uintptr_t> described;
  if (nb::isinstance<nb::tuple>(source) && nb::try_cast(source, described)) {
    const auto& [dtype_name, shape, strides, address] = described;
    owner.has_data = false;
    for (const auto& [dtype, code] : kCodes) {
      if (name_of(dtype) != dtype_name) continue;
      return {reinterpret_cast<const void*>(address), dtype, shape, strides};
    }
    refuse_dtype(name, dtype_name);
  }

  InputArray array;
  if (nb::try_cast(source, array, /*convert=*/false)) {
    for (const auto& [dtype, code] : kCodes) {
      if (array.dtype() != dlpack_dtype(dtype, code)) continue;
      owner.arrays.push_back(array);
      return {array.data(), dtype, Shape(array.shape_ptr(), array.shape_ptr() + array.ndim()),
              Shape(array.stride_ptr(), array.stride_ptr() + array.ndim())};
    }
  }
  refuse_dtype(name, nb::str(nb::getattr(source, "dtype", nb::none())).c_str());
}

std::vector<AttentionInput> inputs_of(const std::vector<Call>& calls, bool needs_data) {
  std::vector<AttentionInput> inputs;
  for (const Call& call : calls) {
    if (needs_data && !call.has_data) fail("this engine needs tensors on the CPU");
    inputs.push_back(call.input);
  }
  return inputs;
}

OutputArray to_numpy(const Tensor& tensor) {
  const nb::capsule owner(new Tensor(tensor),
                          [](void* kept) noexcept { delete static_cast<Tensor*>(kept); });
  const std::vector<size_t> shape(tensor.shape().begin(), tensor.shape().end());
  const Code code = kCodes.at(static_cast<size_t>(tensor.dtype())).second;
  const nb::dlpack::dtype dtype =
      dlpack_dtype(tensor.dtype(), code == Code::Bfloat ? Code::Int : code);
  return {tensor.data(), shape.size(), shape.data(), owner, nullptr, dtype};
}

Tensor copy_to_tensor(nb::handle source, std::string_view name) {
  Call owner;
  const TensorView view = view_of(source, name, owner);
  nb::ndarray<nb::ro, nb::c_contig, nb::device::cpu> contiguous;
  if (!is_floating(view.dtype) || !nb::try_cast(source, contiguous)) {
    refuse_dtype(name, name_of(view.dtype));
  }
  Tensor copy(view.dtype, view.shape);
  std::copy_n(static_cast<const std::byte*>(contiguous.data()), copy.byte_size(), copy.data());
  return copy;
}

Tensor shared_with(const Floats& array) {
  const std::shared_ptr<std::byte> data(std::make_shared<Floats>(array),
                                        reinterpret_cast<std::byte*>(array.data()));
  return {DType::kFloat32, Shape(array.shape_ptr(), array.shape_ptr() + array.ndim()), data};
}

nb::object swap_progress(nb::object report) {
  PyObject* before =
      std::exchange(progress_report, report.is_none() ? nullptr : report.release().ptr());
  return before == nullptr ? nb::none() : nb::steal(before);
}

Execution interruptible(int threads) {
  using Clock = std::chrono::steady_clock;
  constexpr std::chrono::milliseconds kInterval(50);
  return {threads, [kInterval, last = Clock::now()](double share) mutable {
            if (Clock::now() - last < kInterval) return;
            const nb::gil_scoped_acquire gil;
            if (PyErr_CheckSignals() != 0) throw nb::python_error();
            if (progress_report != nullptr) nb::borrow(progress_report)(share);
            last = Clock::now();
          }};
}

}  // namespace headscope::bindings
