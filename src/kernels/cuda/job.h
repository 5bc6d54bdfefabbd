#pragma once

#include <optional>
#include <span>
#include <vector>

#include "kernels/cuda/kernel_call.h"
#include "kernels/plan.h"

namespace headscope::cuda {

/// Whether the kernels can read q, k or v where it lies.
[[nodiscard]] bool is_readable(const TensorView& operand);

/// One attention on a GPU, as slices of its queries. It allocates nothing there and waits for
/// nothing: the caller provides the memory, and copies the indices in and the results out.
class Job {
 public:
  struct Memory {
    const int32_t* indices = nullptr;
    float* scratch = nullptr;
    float* results = nullptr;
    void* output = nullptr;  ///< Null for the profile alone. Otherwise there is one slice.
    int device = 0;
    void* stream = nullptr;
  };

  /// The slices view device memory. Without options there is no profile.
  Job(std::vector<AttentionInput> slices, const std::optional<ProfileOptions>& options);

  [[nodiscard]] const std::vector<int32_t>& indices() const { return indices_; }
  [[nodiscard]] int64_t scratch_floats() const;
  [[nodiscard]] int64_t result_floats() const;

  void launch(const Memory& memory, Launcher launcher = headscope_launch_kernels) const;

  /// From a copy of the results on the host.
  [[nodiscard]] Profile finish(std::span<float> results) const;

 private:
  [[nodiscard]] int64_t padded_rows() const;
  [[nodiscard]] int64_t value_floats() const;
  [[nodiscard]] KernelCall call_for(const AttentionInput& slice, const Memory& memory) const;
  void add_profile(const AttentionInput& slice, const Memory& memory, KernelCall& call) const;

  std::vector<AttentionInput> slices_;
  std::optional<ProfilePlan> plan_;

  /// The heads, the starts of the key sets, their keys, and each slice's sampled queries.
  std::vector<int32_t> indices_;
  int64_t queries_at_ = 0;
};

/// For tensors on the host: copies them to a GPU, and waits for the results.
[[nodiscard]] AttentionWithProfile run_from_host(std::span<const AttentionInput> slices,
                                                 const std::optional<ProfileOptions>& options,
                                                 bool with_output, int device = 0);

}  // namespace headscope::cuda
