#pragma once

#include <optional>
#include <span>
#include <vector>

#include "kernels/cuda/kernel_call.h"
#include "kernels/summary.h"

namespace headscope::cuda {

/// Whether the kernels can read q, k or v where it lies.
[[nodiscard]] bool is_readable(const TensorView& operand);

/// Hands out the parts of a job's scratch memory.
class Scratch;

/// One attention on a GPU, as slices of its queries. It allocates nothing there and waits for
/// nothing: the caller provides the memory, and copies the indices in and the results out.
class Job {
 public:
  struct Memory {
    const int32_t* indices = nullptr;
    std::byte* scratch = nullptr;
    float* summaries = nullptr;  ///< These two are described in summary.h.
    float* maps = nullptr;
    void* output = nullptr;  ///< Null for the profile alone. Otherwise there is one slice.
    int device = 0;
    void* stream = nullptr;
  };

  /// The slices view device memory, and have v if the output is wanted. Without options there is
  /// no profile.
  Job(std::vector<AttentionInput> slices, const std::optional<ProfileOptions>& options);

  [[nodiscard]] const std::optional<ProfilePlan>& plan() const { return plan_; }
  [[nodiscard]] const std::vector<int32_t>& indices() const { return indices_; }
  [[nodiscard]] int64_t scratch_bytes() const;

  void launch(const Memory& memory, Launcher launcher = headscope_launch_kernels) const;

 private:
  [[nodiscard]] std::vector<KernelCall> calls(const Memory& memory, Scratch& scratch) const;
  [[nodiscard]] Statistics statistics_in(Scratch& scratch) const;
  [[nodiscard]] Summary summary_of(const Statistics& statistics, const Memory& memory) const;
  void add_profile(const AttentionInput& slice, const Memory& memory, KernelCall& call) const;

  std::vector<AttentionInput> slices_;
  std::optional<ProfilePlan> plan_;

  /// The heads, the starts of the key sets and their keys. If sampled, the queries follow twice:
  /// counted from their own slice, and from the first.
  std::vector<int32_t> indices_;
  int64_t queries_at_ = 0;
};

/// For tensors on the host: copies them to a GPU, and waits for the results.
[[nodiscard]] AttentionWithProfile run_from_host(std::span<const AttentionInput> slices,
                                                 const std::optional<ProfileOptions>& options,
                                                 bool with_output, int device = 0);

}  // namespace headscope::cuda
