#pragma once

#include <cstdint>
#include <vector>

#include "kernels/cpu/live_keys.h"
#include "kernels/cpu/packing.h"

namespace headscope::cpu {

/// One thread's scratch memory, and the way of a block of queries through it: from q into panels,
/// through the vector kernels, and out to the job's results.
class BlockWorker {
 public:
  BlockWorker(const JobContext& context, int64_t max_panels);

  /// Computes `count` of the job's queries, from entry `first` on.
  void run(HeadSlot& slot, int64_t first, int64_t count);

 private:
  void load_queries(const HeadSlot& slot, const Panel& panel, std::span<uint8_t> valid);
  [[nodiscard]] float mask_max(const HeadSlot& slot, int query);
  void find_live_keys(const HeadSlot& slot, const Panel& panel) const;
  void locate_queries(const Panel& panel) const;
  void write_output(const HeadSlot& slot, const Panel& panel, std::span<const uint8_t> valid) const;
  void write_statistics(const HeadSlot& slot, const Panel& panel, int64_t first) const;
  void write_weights(const HeadSlot& slot, const Panel& panel, int64_t first,
                     std::span<const uint8_t> valid) const;

  const JobContext& context_;
  const Job& job_;
  int64_t width_;
  Block block_;
  Tensor memory_;
  std::vector<Panel> panels_;
  std::vector<LiveKeys> live_;
  BiasBounds bias_bounds_;      ///< Of one panel's mask rows, if they differ.
  std::vector<uint8_t> valid_;  ///< For each query of the block: whether its input is finite.
  std::vector<float> key_row_;  ///< A mask row, and later the block's key mass.
};

}  // namespace headscope::cpu
