// Runs the cuda engine on tensors in the host's memory: it uploads them, and fetches the results.
#include <cstring>

#include "kernels/cuda/job.h"
#include "kernels/cuda/runtime.h"

namespace headscope::cuda {
namespace {

/// Keeps device memory for as long as one call runs.
class Staging {
 public:
  explicit Staging(int device) : device_(device) {}

  template <typename T>
  T* reserve(int64_t count) {
    if (count == 0) return nullptr;
    return reinterpret_cast<T*>(memory_.emplace_back(allocate(device_, count * sizeof(T))).get());
  }

  const std::byte* upload(const void* data, int64_t bytes) {
    auto* there = reserve<std::byte>(bytes);
    if (bytes > 0) copy(there, data, bytes);
    return there;
  }

  /// With its strides, and so with any gaps between its values.
  TensorView upload(TensorView view) {
    int64_t lowest = 0;
    int64_t highest = 0;
    for (int axis = 0; axis < view.rank(); ++axis) {
      const int64_t reach = (view.shape[axis] - 1) * view.strides[axis] * size_of(view.dtype);
      (reach < 0 ? lowest : highest) += reach;
    }
    const int64_t bytes = highest - lowest + size_of(view.dtype);
    view.data = upload(view.address({}) + lowest, bytes) - lowest;
    return view;
  }

  TensorView upload_operand(const TensorView& view) {
    if (is_readable(view)) return upload(view);
    const Tensor packed(view.dtype, view.shape);
    const Shape& shape = view.shape;
    const int64_t size = size_of(view.dtype);
    for (int64_t i = 0; i < packed.size(); ++i) {
      const int64_t token = i / (shape[2] * shape[3]);
      const std::byte* value =
          view.address({token / shape[1], token % shape[1], i / shape[3] % shape[2], i % shape[3]});
      std::memcpy(packed.data() + i * size, value, size);
    }
    return upload(packed.view());
  }

 private:
  int device_;
  std::vector<std::shared_ptr<std::byte>> memory_;
};

void download(const void* source, const Tensor& destination) {
  if (source != nullptr) copy(destination.data(), source, destination.byte_size());
}

}  // namespace

AttentionWithProfile run_from_host(std::span<const AttentionInput> slices,
                                   const std::optional<ProfileOptions>& options, bool with_output,
                                   int device) {
  static_cast<void>(count_queries(slices));
  Staging staging(device);
  std::vector<AttentionInput> there(slices.begin(), slices.end());
  for (AttentionInput& slice : there) {
    slice.q = staging.upload_operand(slice.q);
    slice.k = staging.upload_operand(slice.k);
    slice.v = with_output ? std::optional(staging.upload_operand(slice.v.value())) : std::nullopt;
    if (slice.mask) slice.mask = staging.upload(*slice.mask);
  }
  const Job job(there, options);

  AttentionWithProfile both;
  if (with_output) both.output = Tensor(there.front().q.dtype, there.front().q.shape);
  const std::span<const std::byte> indices = std::as_bytes(std::span(job.indices()));
  const std::optional<ProfilePlan>& plan = job.plan();
  const Tensor summaries(DType::kFloat32, {plan ? summary_floats(*plan) : 0});
  const Tensor maps(DType::kFloat32, {plan ? map_floats(*plan) : 0});
  const Job::Memory memory = {
      reinterpret_cast<const int32_t*>(staging.upload(indices.data(), std::ssize(indices))),
      staging.reserve<std::byte>(job.scratch_bytes()),
      staging.reserve<float>(summaries.size()),
      staging.reserve<float>(maps.size()),
      staging.reserve<std::byte>(both.output.byte_size()),
      device};
  job.launch(memory);
  download(memory.output, both.output);
  download(memory.summaries, summaries);
  download(memory.maps, maps);
  if (plan) {
    both.profile = profile_from(*plan, summaries.values<const float>());
    set_maps(*plan, maps, both.profile);
  }
  return both;
}

}  // namespace headscope::cuda
