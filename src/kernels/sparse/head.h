#pragma once

#include <atomic>
#include <cstdint>
#include <span>
#include <vector>

#include "headscope/sparse.h"
#include "kernels/sparse/key_mask.h"
#include "kernels/sparse/packing.h"

namespace headscope::sparse {

/// Tokens in blocks. Those that are grouped come first, and the exact ones start a new block.
struct Blocks {
  int64_t size = 0;
  std::vector<int> grouped;
  std::vector<int> exact;
  int64_t outliers = 0;  ///< Of the exact ones.

  [[nodiscard]] int64_t grouped_count() const;
  [[nodiscard]] int64_t count() const;
  [[nodiscard]] std::span<const int> operator[](int64_t block) const;
};

/// [query blocks][key blocks]. A row may be empty.
using Needs = std::vector<std::vector<float>>;

/// One thread's buffers.
struct Workspace {
  Workspace(const AttentionInput& input, const Packing& packing);

  Tensor panels;  ///< Of a query block.
  Tensor sums;    ///< Its output, as panels.
  Tensor output;  ///< And as rows.
  Tensor voters;
  Tensor scores;             ///< Of the voters.
  std::vector<float> needs;  ///< Of each key block; see `Head::needs_of`.
  std::vector<float> summary_bias;
  std::vector<KeyBlock> blocks;
};

/// One head of one batch row, regrouped and packed. Its steps run in the order listed, and the
/// calls of one step may run at once.
class Head {
 public:
  Head(const AttentionInput& input, const SparseOptions& options);

  [[nodiscard]] static int64_t bytes_needed(const AttentionInput& input);

  void assign(int64_t batch, int head);

  void group_queries(const KeyMask& mask);
  void group_keys(const KeyMask& mask);

  /// Packs the key blocks that one block of summaries stands for.
  [[nodiscard]] int64_t summary_blocks() const;
  void pack(int64_t summary_block, const KeyMask& mask, Workspace& work);

  void finish_summaries();

  /// For a query block whose needs will be asked for twice.
  void keep_needs(int64_t query_block, Workspace& work);
  [[nodiscard]] const Needs& kept_needs() const { return kept_needs_; }

  /// For each key block, an estimate of the squared error that the query block suffers from its
  /// summary. It is infinite for a block that must be exact, and about 1 at most for the others.
  std::span<const float> needs_of(int64_t query_block, Workspace& work) const;

  /// Sets the workspace's output, from the key blocks whose need reaches `threshold` and the
  /// summaries of the rest. Returns how many keys were exact.
  int64_t attend_sparsely(int64_t query_block, float threshold, Workspace& work) const;

  /// Likewise from all keys, for up to a block of queries.
  void attend_exactly(std::span<const int> queries, Workspace& work) const;

  /// Fills the workspace's panels. Spare lanes repeat the last query.
  std::span<const float> load_panels(std::span<const int> queries, Workspace& work) const;

  /// Those that follow the last key block hold the summaries.
  [[nodiscard]] KeyBlock key_block(int64_t block) const;
  [[nodiscard]] const float* mean_value(int64_t block) const;

  [[nodiscard]] int64_t batch() const { return batch_; }
  [[nodiscard]] int number() const { return head_; }
  [[nodiscard]] Sizes sizes() const { return sizes_; }
  [[nodiscard]] const Blocks& queries() const { return queries_; }
  [[nodiscard]] const Blocks& keys() const { return keys_; }
  [[nodiscard]] bool is_finite() const { return is_finite_; }

 private:
  void load_row(const TensorView& tensor, int64_t token, int head, std::span<float> row);
  void regroup(Rows rows, Blocks& blocks) const;
  void find_needs(int64_t query_block, Workspace& work) const;
  void summarize(int64_t block, Rows values, std::span<const float> sample);
  void place(int64_t block, int64_t slot, const float* key, const float* value) const;
  [[nodiscard]] float* data_of(int64_t block) const;

  const AttentionInput& input_;
  const SparseOptions& options_;
  Packing packing_;
  const Kernels& kernels_ = packing_.kernels();
  Sizes sizes_ = packing_.sizes();
  int64_t batch_ = 0;
  int head_ = 0;
  std::atomic<bool> is_finite_ = true;

  Blocks queries_{kBlockQueries};
  Blocks keys_{kBlockKeys};
  Tensor q_;  ///< Rows in the model's order, times the packing's factor.
  Tensor k_;
  Tensor packed_;
  std::vector<float> bias_;  ///< For each slot of each packed block.
  Tensor mean_key_panels_;
  Tensor mean_values_;
  Needs kept_needs_;
  std::vector<float> score_variances_;
  std::vector<float> value_variances_;
  std::vector<float> spreads_;  ///< How much a block's summary misses, for its weight.
};

}  // namespace headscope::sparse
