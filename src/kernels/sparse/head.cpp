// One head's part in the steps that sparse.cpp lists. Its keys are packed block by block in their
// new order, and after them the summaries: each block's mean key and mean value, with a bias that
// gives it the block's weight. Summaries are packed as further blocks of keys, so one softmax runs
// over both, and a query block hides by a bias those whose own keys it takes.
#include "kernels/sparse/head.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <numeric>

#include "core/numbers.h"
#include "kernels/cpu/packing.h"
#include "kernels/cpu/prefetch.h"
#include "kernels/sparse/grouping.h"

namespace headscope::sparse {
namespace {

constexpr int64_t kAhead = 8;

/// Grouping sums products of three values, which must stay finite.
constexpr float kHugeValue = 1e10F;

/// A key this far below the highest bias counts as masked. Masks use -10,000 or lower for that.
constexpr float kMaskedBias = -10'000;

/// The queries on which the variance of each block's scores is measured.
constexpr int64_t kVarianceQueries = 48;

/// With room for a partial block of grouped keys and one of exact keys, and for whole panels.
int64_t most_key_blocks(const AttentionInput& input) {
  return round_up(input.keys() / kBlockKeys + 2, kBlockQueries);
}

int64_t packed_blocks(const AttentionInput& input) {
  return most_key_blocks(input) + most_key_blocks(input) / kBlockKeys + kBlockQueries / kBlockKeys;
}

/// The kernels ask for memory ahead of what they read.
Tensor floats(int64_t count) {
  return {DType::kFloat32, {count + 3 * cpu::kPrefetchFloats}};
}

float* begin_of(const Tensor& tensor) {
  return reinterpret_cast<float*>(tensor.data());
}

Rows rows_of(const Tensor& tensor, int64_t size) {
  return {begin_of(tensor), row_width(size)};
}

/// The tokens of a block lie all over the model's order, where the hardware does not look ahead.
void prefetch_rows(Rows rows, std::span<const int> tokens) {
  constexpr int64_t kFloatsPerLine = 16;
  for (const int token : tokens) {
    for (int64_t i = 0; i < rows.stride; i += kFloatsPerLine) {
      cpu::prefetch_to_l2(rows[token] + i);
    }
  }
}

float squared_distance(const float* a, const float* b, int64_t size) {
  const auto squared = [](float x, float y) { return (x - y) * (x - y); };
  return std::transform_reduce(a, a + size, b, 0.0F, std::plus(), squared);
}

/// By how much a block weighs more than as many copies of its mean key, in base 2. For normal
/// scores that is half their variance, until the highest score is all that counts. Half of that
/// proves best, as the mean value is not quite the one that the added weight belongs to.
float lift_of(float score_variance) {
  const float variance = score_variance * std::numbers::ln2_v<float> * std::numbers::ln2_v<float>;
  const float log_keys = std::log(static_cast<float>(kBlockKeys));
  const float lift =
      variance < 2 * log_keys ? variance / 2 : std::sqrt(2 * variance * log_keys) - log_keys;
  return lift / 2 * cpu::kLog2E;
}

}  // namespace

int64_t Blocks::grouped_count() const {
  return ceil_div(std::ssize(grouped), size);
}

int64_t Blocks::count() const {
  return grouped_count() + ceil_div(std::ssize(exact), size);
}

std::span<const int> Blocks::operator[](int64_t block) const {
  const bool is_grouped = block < grouped_count();
  const std::span tokens(is_grouped ? grouped : exact);
  const int64_t first = (is_grouped ? block : block - grouped_count()) * size;
  return tokens.subspan(first, std::min<int64_t>(size, std::ssize(tokens) - first));
}

Workspace::Workspace(const AttentionInput& input, const Packing& packing)
    : panels(floats(kBlockQueries * packing.sizes().depth)),
      sums(floats(kBlockQueries * packing.sizes().value)),
      output(DType::kFloat32, {kBlockQueries, packing.sizes().value}),
      voters(floats(kBlockQueries * packing.sizes().depth)),
      scores(floats(packing.kernels().tile_rows * most_key_blocks(input))),
      needs(most_key_blocks(input)),
      summary_bias(most_key_blocks(input)) {}

Head::Head(const AttentionInput& input, const SparseOptions& options)
    : input_(input),
      options_(options),
      packing_(input),
      q_(floats(input.queries() * row_width(sizes_.head))),
      k_(floats(input.keys() * row_width(sizes_.head))),
      packed_(floats(packed_blocks(input) * sizes_.block_floats())),
      bias_(packed_blocks(input) * kBlockKeys),
      mean_key_panels_(Tensor::full({most_key_blocks(input) * sizes_.depth}, 0)),
      mean_values_(floats(most_key_blocks(input) * sizes_.value)),
      score_variances_(most_key_blocks(input)),
      value_variances_(most_key_blocks(input)),
      spreads_(most_key_blocks(input)) {}

int64_t Head::bytes_needed(const AttentionInput& input) {
  const int64_t rows = (input.queries() + input.keys()) * row_width(input.head_size());
  return (rows + packed_blocks(input) * Packing(input).sizes().block_floats()) *
         size_of(DType::kFloat32);
}

void Head::assign(int64_t batch, int head) {
  batch_ = batch;
  head_ = head;
  is_finite_ = true;
  std::ranges::fill(bias_, -kInfinity);
  kept_needs_.assign(ceil_div(input_.queries(), kBlockQueries), {});
}

void Head::load_row(const TensorView& tensor, int64_t token, int head, std::span<float> row) {
  cpu::load_token(tensor, batch_, token, head, row.data());
  std::fill(row.begin() + tensor.shape[3], row.end(), 0.0F);
  const auto is_usable = [](float value) { return std::abs(value) < kHugeValue; };
  if (std::ranges::count_if(row, is_usable) < std::ssize(row)) is_finite_ = false;
}

void Head::group_queries(const KeyMask& mask) {
  const Rows rows = rows_of(q_, sizes_.head);
  const float factor = packing_.query_factor();
  const bool is_self = input_.query_offset || input_.queries() == input_.keys();
  queries_.grouped.clear();
  queries_.exact.clear();
  for (int query = 0; query < input_.queries(); ++query) {
    if (mask.is_dead[query]) continue;
    const std::span row(rows[query], rows.stride);
    cpu::prefetch_token(input_.q, batch_, query + kAhead, head_);
    load_row(input_.q, query, head_, row);
    for (float& value : row) {
      value *= factor;
    }
    const int64_t place = input_.query_offset.value_or(0) + query;
    const bool is_extra =
        place < options_.extra_before || place >= input_.keys() - options_.extra_after;
    const bool is_exact =
        query < options_.exact_before || query >= input_.queries() - options_.exact_after;
    (is_exact || (is_self && is_extra) ? queries_.exact : queries_.grouped).push_back(query);
  }
  if (std::abs(sizes_.scale) > kHugeValue) is_finite_ = false;
  if (is_finite_) regroup(rows, queries_);
}

void Head::group_keys(const KeyMask& mask) {
  const Rows rows = rows_of(k_, sizes_.head);
  const int head = input_.key_head(head_);
  keys_.grouped.clear();
  keys_.exact.clear();
  for (int key = 0; key < input_.keys(); ++key) {
    if (mask.bias[key] <= kMaskedBias) continue;
    cpu::prefetch_token(input_.k, batch_, key + kAhead, head);
    load_row(input_.k, key, head, {rows[key], static_cast<size_t>(rows.stride)});
    const bool is_extra =
        key < options_.extra_before || key >= input_.keys() - options_.extra_after;
    (is_extra ? keys_.exact : keys_.grouped).push_back(key);
  }
  if (is_finite_) regroup(rows, keys_);
}

void Head::regroup(Rows rows, Blocks& blocks) const {
  const std::vector<int> outliers = take_outliers(rows, blocks.grouped);
  blocks.exact.insert(blocks.exact.end(), outliers.begin(), outliers.end());
  blocks.outliers = std::ssize(outliers);
  group_similar(rows, blocks.grouped, blocks.size);
}

int64_t Head::summary_blocks() const {
  return ceil_div(keys_.count(), kBlockKeys);
}

float* Head::data_of(int64_t block) const {
  return begin_of(packed_) + block * sizes_.block_floats();
}

KeyBlock Head::key_block(int64_t block) const {
  const float* bias = &bias_[block * kBlockKeys];
  const bool has_bias = std::count(bias, bias + kBlockKeys, 0.0F) < kBlockKeys;
  return {data_of(block), has_bias ? bias : nullptr};
}

const float* Head::mean_value(int64_t block) const {
  return begin_of(mean_values_) + block * sizes_.value;
}

void Head::place(int64_t block, int64_t slot, const float* key, const float* value) const {
  packing_.put_in_tiles(key, slot, data_of(block));
  packing_.put_value(value, slot, data_of(block));
}

void Head::pack(int64_t summary_block, const KeyMask& mask, Workspace& work) {
  std::array<int, kVarianceQueries> sampled{};
  for (int64_t i = 0; i < kVarianceQueries; ++i) {
    sampled[i] = queries_.grouped[(2 * i + 1) * queries_.grouped.size() / (2 * kVarianceQueries)];
  }
  const std::span<const float> sample = load_panels(sampled, work);
  const Rows values = rows_of(work.output, sizes_.value);
  const int head = input_.key_head(head_);
  std::fill_n(data_of(keys_.count() + summary_block), sizes_.block_floats(), 0.0F);

  const int64_t end = std::min((summary_block + 1) * kBlockKeys, keys_.count());
  for (int64_t block = summary_block * kBlockKeys; block < end; ++block) {
    const std::span<const int> keys = keys_[block];
    if (std::ssize(keys) < kBlockKeys) std::fill_n(data_of(block), sizes_.block_floats(), 0.0F);
    prefetch_rows(rows_of(k_, sizes_.head), keys);
    for (const int key : keys) {
      cpu::prefetch_token(*input_.v, batch_, key, head);
    }
    for (int64_t slot = 0; slot < std::ssize(keys); ++slot) {
      load_row(*input_.v, keys[slot], head, {values[slot], static_cast<size_t>(values.stride)});
      place(block, slot, rows_of(k_, sizes_.head)[keys[slot]], values[slot]);
      bias_[block * kBlockKeys + slot] = mask.bias[keys[slot]];
    }
    summarize(block, values, sample);
  }
}

/// A key counts by its bias, so that a summary stands for what the mask leaves.
void Head::summarize(int64_t block, Rows values, std::span<const float> sample) {
  static const std::vector<int> slots = all_indices(kBlockKeys);
  const std::span<const int> keys = keys_[block];
  const std::span bias(&bias_[block * kBlockKeys], keys.size());
  const float highest = std::ranges::max(bias);
  std::array<float, kBlockKeys> weights{};
  std::ranges::transform(bias, weights.begin(),
                         [&](float own) { return own == highest ? 1 : std::exp2(own - highest); });
  const float total = std::reduce(weights.begin(), weights.end());
  for (float& weight : weights) {
    weight /= total;
  }

  Row mean_key{};
  float* mean = begin_of(mean_values_) + block * sizes_.value;
  kernels_.combine(rows_of(k_, sizes_.head), keys, weights.data(), mean_key.data());
  kernels_.combine(values, std::span(slots).first(keys.size()), weights.data(), mean);
  packing_.round(std::span(mean_key).first(sizes_.head));
  packing_.round(std::span(mean, sizes_.value));
  score_variances_[block] =
      kernels_.score_variance(sizes_, data_of(block), std::ssize(keys), sample);
  value_variances_[block] = 0;
  for (size_t slot = 0; slot < keys.size(); ++slot) {
    value_variances_[block] +=
        weights[slot] * squared_distance(values[static_cast<int64_t>(slot)], mean, sizes_.value);
  }

  place(keys_.count() + block / kBlockKeys, block % kBlockKeys, mean_key.data(), mean);
  bias_[keys_.count() * kBlockKeys + block] =
      highest + std::log2(total) + lift_of(score_variances_[block]);
  packing_.put_in_panels(mean_key.data(), block, begin_of(mean_key_panels_));
}

/// A summary errs as its scores vary, times how far its values lie from the output. The mean of all
/// values stands in for the output.
void Head::finish_summaries() {
  const int64_t blocks = keys_.grouped_count();
  const std::vector<float> weights(blocks, 1 / static_cast<float>(blocks));
  Row centre{};
  kernels_.combine(rows_of(mean_values_, sizes_.value), all_indices(blocks), weights.data(),
                   centre.data());
  std::vector<double> spreads(blocks);
  for (int64_t block = 0; block < blocks; ++block) {
    const double distance =
        value_variances_[block] + squared_distance(mean_value(block), centre.data(), sizes_.value);
    spreads[block] = score_variances_[block] * distance;
  }
  const double mean = std::reduce(spreads.begin(), spreads.end()) / static_cast<double>(blocks);
  if (!std::isfinite(mean)) is_finite_ = false;
  for (int64_t block = 0; block < blocks; ++block) {
    spreads_[block] = mean > 0 ? static_cast<float>(spreads[block] / mean / kBlockQueries) : 0;
  }
}

std::span<const float> Head::load_panels(std::span<const int> queries, Workspace& work) const {
  prefetch_rows(rows_of(q_, sizes_.head), queries);
  const int64_t lanes = round_up(std::ssize(queries), kernels_.panel_width);
  for (int64_t lane = 0; lane < lanes; ++lane) {
    const int query = queries[std::min<int64_t>(lane, std::ssize(queries) - 1)];
    packing_.put_in_panels(rows_of(q_, sizes_.head)[query], lane, begin_of(work.panels));
  }
  return {begin_of(work.panels), static_cast<size_t>(lanes * sizes_.depth)};
}

void Head::keep_needs(int64_t query_block, Workspace& work) {
  find_needs(query_block, work);
  kept_needs_[query_block].assign(work.needs.begin(), work.needs.begin() + keys_.count());
}

std::span<const float> Head::needs_of(int64_t query_block, Workspace& work) const {
  if (!kept_needs_[query_block].empty()) return kept_needs_[query_block];
  find_needs(query_block, work);
  return work.needs;
}

void Head::find_needs(int64_t query_block, Workspace& work) const {
  const std::span<const int> queries = queries_[query_block];
  prefetch_rows(rows_of(q_, sizes_.head), queries);
  for (int64_t voter = 0; voter < kBlockQueries; ++voter) {
    const int query = queries[voter * queries.size() / kBlockQueries];
    packing_.put_in_tiles(rows_of(q_, sizes_.head)[query], voter, begin_of(work.voters));
  }
  kernels_.vote(sizes_, begin_of(work.voters), begin_of(mean_key_panels_),
                &bias_[keys_.count() * kBlockKeys], keys_.count(), begin_of(work.scores),
                work.needs.data());
  const int64_t grouped = keys_.grouped_count();
  std::transform(spreads_.begin(), spreads_.begin() + grouped, work.needs.begin(),
                 work.needs.begin(), std::multiplies());
  std::fill(work.needs.begin() + grouped, work.needs.begin() + keys_.count(), kInfinity);
}

int64_t Head::attend_sparsely(int64_t query_block, float threshold, Workspace& work) const {
  const std::span<const float> needs = needs_of(query_block, work);
  const int64_t count = keys_.count();
  std::copy_n(&bias_[count * kBlockKeys], summary_blocks() * kBlockKeys, work.summary_bias.begin());
  work.blocks.clear();
  int64_t exact_keys = 0;
  for (int64_t block = 0; block < count; ++block) {
    if (needs[block] < threshold) continue;
    work.blocks.push_back(key_block(block));
    work.summary_bias[block] = -kInfinity;
    exact_keys += std::ssize(keys_[block]);
  }
  for (int64_t block = 0; block < summary_blocks(); ++block) {
    work.blocks.push_back({data_of(count + block), &work.summary_bias[block * kBlockKeys]});
  }
  kernels_.attend(sizes_, work.blocks, load_panels(queries_[query_block], work),
                  begin_of(work.sums), rows_of(work.output, sizes_.value));
  return exact_keys;
}

void Head::attend_exactly(std::span<const int> queries, Workspace& work) const {
  work.blocks.clear();
  for (int64_t block = 0; block < keys_.count(); ++block) {
    work.blocks.push_back(key_block(block));
  }
  kernels_.attend(sizes_, work.blocks, load_panels(queries, work), begin_of(work.sums),
                  rows_of(work.output, sizes_.value));
}

}  // namespace headscope::sparse
