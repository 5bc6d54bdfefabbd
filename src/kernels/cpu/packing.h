#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <mutex>
#include <span>
#include <vector>

#include "kernels/cpu/block.h"
#include "kernels/cpu/job.h"

namespace headscope::cpu {

/// The number of rows that every instruction set's tile is a multiple of.
inline constexpr int64_t kGroup = 4;

/// Puts the value of one of `keys` keys into fp32 tiles: [channels / tile rows][keys][tile rows].
inline void pack_value(std::span<const float> value, int64_t tile_rows, int64_t keys, int64_t key,
                       float* tiles) {
  for (int64_t channel = 0; channel < std::ssize(value); channel += tile_rows) {
    for (int64_t row = 0; row < tile_rows; row += kGroup) {
      std::copy_n(&value[channel + row], kGroup, tiles + channel * keys + key * tile_rows + row);
    }
  }
}

/// The unit that multiplies this input, or none if it goes as fp32.
[[nodiscard]] PairUnit unit_for(const AttentionInput& input, const VectorKernels& kernels);

/// What is fixed for the whole of a job.
struct JobContext {
  JobContext(const Job& job, const VectorKernels& kernels);

  const Job& job;
  const VectorKernels& kernels;
  MaskRows mask;
  int64_t chunks;
  PairUnit unit;
  int64_t padded_value_size;  ///< 0 if no output is wanted.

  /// A product starts at a multiple of so many keys.
  [[nodiscard]] int64_t key_step() const;
};

/// One head of one batch row while it is being worked on: its packed k and v, and what the threads
/// that share it have found.
class HeadSlot {
 public:
  explicit HeadSlot(const JobContext& context);

  [[nodiscard]] static int64_t bytes_needed(const JobContext& context);

  /// Points the slot at entry `index` of the job's heads.
  void assign(int64_t batch, int64_t index);

  /// Does one of `context.chunks` independent parts of the packing.
  void pack(int64_t chunk);

  /// Adds one block's key mass to the head's. The order of the calls does not change a bit.
  void add_key_mass(std::span<const float> mass);

  void mark_non_finite();

  [[nodiscard]] int64_t batch() const { return batch_; }
  [[nodiscard]] int64_t index() const { return index_; }
  [[nodiscard]] int head() const { return context_.job.heads[index_]; }
  [[nodiscard]] const PackedHead& packed() const { return packed_; }
  [[nodiscard]] bool keys_finite() const { return keys_finite_; }
  [[nodiscard]] float key_bias_max() const { return key_bias_max_; }

  /// The largest squared length of a key. It is measured only if there is a mask.
  [[nodiscard]] float longest_key() const;

 private:
  void pack_keys(int64_t first_key, int64_t count);
  void pack_values(int64_t first_key, int64_t count);
  void pack_key_pairs(int64_t chunk);
  void pack_value_pairs(int64_t chunk);
  void load_or_clear(const TensorView& tensor, int64_t key, float* token) const;
  void pack_key_bias();
  void measure_keys(int64_t chunk, int64_t count);
  void check_unsampled_queries(int64_t chunk);

  const JobContext& context_;
  Tensor memory_;
  PackedHead packed_;
  int64_t batch_ = 0;
  int64_t index_ = 0;
  float key_bias_max_ = 0;
  std::vector<float> longest_keys_;  ///< Of each chunk.
  std::atomic<bool> keys_finite_ = true;
  std::mutex results_mutex_;
};

/// Reads one token of one head as fp32.
void load_token(const TensorView& tensor, int64_t batch, int64_t token, int head, float* values);

/// Asks for a token that will be read soon. Tokens of one head lie pages apart, where the
/// hardware's prefetcher does not follow.
void prefetch_token(const TensorView& tensor, int64_t batch, int64_t token, int head);

}  // namespace headscope::cpu
