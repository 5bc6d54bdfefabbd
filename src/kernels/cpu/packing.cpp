// Copies one head's k and v, of any dtype and strides, to fp32 or to pairs, in the order in which
// the products (products-inl.h) read them. Every block of queries reads all of k and v, so one copy
// for the head lets them all read consecutive memory. `PackedHead` in block.h has the layouts.
//
// On the way it notes whether any key is not finite and, under a mask, how long the longest key is,
// which live_keys.cpp needs.
#include "kernels/cpu/packing.h"

#include <hwy/cache_control.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <numeric>

#include "core/convert.h"
#include "core/numbers.h"

namespace headscope::cpu {
namespace {

constexpr int64_t kPrefetchDistance = 8;

using TokenBuffer = std::array<float, kMaxHeadSize>;

static_assert(kMaxHeadSize % (2 * kPairTileDepth) == 0);

int64_t key_floats(const JobContext& context) {
  const int64_t size = context.job.input.head_size();
  return context.unit == PairUnit::kNone ? size : pair_depth(size);
}

int64_t value_floats(const JobContext& context) {
  return context.padded_value_size / (context.unit == PairUnit::kNone ? 1 : 2);
}

int64_t floats_per_key(const JobContext& context) {
  return key_floats(context) + value_floats(context) + 1;
}

}  // namespace

PairUnit unit_for(const AttentionInput& input, const VectorKernels& kernels) {
  const bool is_bfloat16 = input.q.dtype == DType::kBFloat16 && input.k.dtype == input.q.dtype &&
                           (!input.v || input.v->dtype == input.q.dtype);
  if (!is_bfloat16) return PairUnit::kNone;
  const PairUnit unit = pair_unit();
  return kernels.has_pair_units || unit == PairUnit::kEmulated ? unit : PairUnit::kNone;
}

void load_token(const TensorView& tensor, int64_t batch, int64_t token, int head, float* values) {
  load_floats(tensor.address({batch, token, head}), tensor.dtype, tensor.strides[3],
              {values, static_cast<size_t>(tensor.shape[3])});
}

void prefetch_token(const TensorView& tensor, int64_t batch, int64_t token, int head) {
  constexpr int64_t kCacheLine = 64;
  if (token >= tensor.shape[1] || tensor.strides[3] != 1) return;
  const std::byte* begin = tensor.address({batch, token, head});
  const int64_t bytes = tensor.shape[3] * size_of(tensor.dtype);
  for (int64_t offset = 0; offset < bytes; offset += kCacheLine) {
    hwy::Prefetch(begin + offset);
  }
}

JobContext::JobContext(const Job& job, const VectorKernels& kernels)
    : job(job),
      kernels(kernels),
      mask(job.input),
      chunks(ceil_div(job.input.keys(), kChunkKeys)),
      unit(unit_for(job.input, kernels)),
      padded_value_size(round_up(job.output != nullptr ? job.input.value_size() : 0,
                                 unit == PairUnit::kNone ? kernels.tile_rows : kPairTileRows)) {}

int64_t JobContext::key_step() const {
  return unit == PairUnit::kNone ? kernels.tile_rows : 2 * kPairTileDepth;
}

HeadSlot::HeadSlot(const JobContext& context)
    : context_(context),
      memory_(DType::kFloat32,
              {context.chunks * kChunkKeys * floats_per_key(context) + 3 * kPrefetchFloats}),
      longest_keys_(context.chunks) {
  const int64_t padded_keys = context.chunks * kChunkKeys;
  packed_.k = memory_.values<float>().data();
  packed_.v = packed_.k + padded_keys * key_floats(context);
  if (context.mask.active() && !context.mask.varies_by_query()) {
    packed_.key_bias = packed_.v + padded_keys * value_floats(context);
  }
}

int64_t HeadSlot::bytes_needed(const JobContext& context) {
  return context.chunks * kChunkKeys * floats_per_key(context) * size_of(DType::kFloat32);
}

void HeadSlot::assign(int64_t batch, int64_t index) {
  batch_ = batch;
  index_ = index;
  keys_finite_ = true;
}

void HeadSlot::pack(int64_t chunk) {
  const Job& job = context_.job;
  const int64_t first_key = chunk * kChunkKeys;
  const int64_t count = std::min(kChunkKeys, job.input.keys() - first_key);
  if (context_.unit == PairUnit::kNone) {
    pack_keys(first_key, count);
    if (context_.mask.active()) measure_keys(chunk, count);
    if (job.output != nullptr) pack_values(first_key, count);
  } else {
    pack_key_pairs(chunk);
    if (job.output != nullptr) pack_value_pairs(chunk);
  }
  if (chunk == 0 && packed_.key_bias != nullptr) pack_key_bias();
  if (job.statistics != nullptr && std::ssize(job.queries) < job.input.queries()) {
    check_unsampled_queries(chunk);
  }
}

void HeadSlot::pack_keys(int64_t first_key, int64_t count) {
  const AttentionInput& input = context_.job.input;
  const int key_head = input.key_head(head());
  const int64_t tile_rows = context_.kernels.tile_rows;
  const int64_t size = input.head_size();
  std::array<TokenBuffer, kGroup> tokens;  // NOLINT(*-member-init): filled before each use.
  for (int64_t group = first_key; group < first_key + round_up(count, tile_rows); group += kGroup) {
    for (int64_t row = 0; row < kGroup; ++row) {
      const std::span<float> token(tokens[row].data(), size);
      if (group + row >= input.keys()) {
        std::fill(token.begin(), token.end(), 0.0F);
        continue;
      }
      prefetch_token(input.k, batch_, group + row + kPrefetchDistance, key_head);
      load_token(input.k, batch_, group + row, key_head, token.data());
      if (!all_finite(token)) keys_finite_ = false;
    }
    float* tile = packed_.k + (group - group % tile_rows) * size + group % tile_rows;
    for (int64_t i = 0; i < size; ++i) {
      for (int64_t row = 0; row < kGroup; ++row) {
        tile[i * tile_rows + row] = tokens[row][i];
      }
    }
  }
}

void HeadSlot::measure_keys(int64_t chunk, int64_t count) {
  const int64_t tile_rows = context_.kernels.tile_rows;
  const int64_t size = context_.job.input.head_size();
  float longest = 0;
  for (int64_t group = chunk * kChunkKeys; group < chunk * kChunkKeys + count; group += kGroup) {
    const float* tile = packed_.k + (group - group % tile_rows) * size + group % tile_rows;
    std::array<float, kGroup> squares{};
    for (int64_t i = 0; i < size; ++i) {
      for (int64_t row = 0; row < kGroup; ++row) {
        squares[row] += tile[i * tile_rows + row] * tile[i * tile_rows + row];
      }
    }
    longest = std::max(longest, *std::max_element(squares.begin(), squares.end()));
  }
  longest_keys_[chunk] = longest;
}

float HeadSlot::longest_key() const {
  return *std::max_element(longest_keys_.begin(), longest_keys_.end());
}

void HeadSlot::pack_values(int64_t first_key, int64_t count) {
  const AttentionInput& input = context_.job.input;
  const int key_head = input.key_head(head());
  const int64_t tile_rows = context_.kernels.tile_rows;
  const int64_t size = context_.padded_value_size;
  TokenBuffer token{};
  for (int64_t key = 0; key < count; ++key) {
    prefetch_token(*input.v, batch_, first_key + key + kPrefetchDistance, key_head);
    load_token(*input.v, batch_, first_key + key, key_head, token.data());
    pack_value({token.data(), static_cast<size_t>(size)}, tile_rows, kChunkKeys, key,
               packed_.v + first_key * size);
  }
}

/// Past the last key it gives zeros.
void HeadSlot::load_or_clear(const TensorView& tensor, int64_t key, float* token) const {
  const int key_head = context_.job.input.key_head(head());
  prefetch_token(tensor, batch_, key + kPrefetchDistance, key_head);
  if (key < tensor.shape[1]) return load_token(tensor, batch_, key, key_head, token);
  std::fill_n(token, tensor.shape[3], 0.0F);
}

void HeadSlot::pack_key_pairs(int64_t chunk) {
  const AttentionInput& input = context_.job.input;
  const int64_t depth = key_floats(context_);
  const int64_t end = std::min((chunk + 1) * kChunkKeys, round_up(input.keys(), kPairTileRows));
  TokenBuffer buffer{};
  const std::span<const float> token(buffer.data(), input.head_size());
  longest_keys_[chunk] = 0;
  for (int64_t key = chunk * kChunkKeys; key < end; ++key) {
    load_or_clear(input.k, key, buffer.data());
    if (!all_finite(token)) keys_finite_ = false;
    if (context_.mask.active()) {
      const float squares = std::transform_reduce(token.begin(), token.end(), token.begin(), 0.0F);
      longest_keys_[chunk] = std::max(longest_keys_[chunk], squares);
    }
    for (int64_t first = 0; first < depth; first += kPairTileDepth) {
      float* row = packed_.k + pair_place(key, first, depth);
      for (int64_t i = 0; i < kPairTileDepth; ++i) {
        row[i] = pair_of(buffer[2 * (first + i)], buffer[2 * (first + i) + 1]);
      }
    }
  }
}

void HeadSlot::pack_value_pairs(int64_t chunk) {
  const AttentionInput& input = context_.job.input;
  const int64_t first_key = chunk * kChunkKeys;
  const int64_t size = context_.padded_value_size;
  TokenBuffer first{};
  TokenBuffer second{};
  for (int64_t pair = 0; pair < std::min(kChunkPairs, pair_depth(input.keys() - first_key));
       ++pair) {
    load_or_clear(*input.v, first_key + 2 * pair, first.data());
    load_or_clear(*input.v, first_key + 2 * pair + 1, second.data());
    for (int64_t channel = 0; channel < size; channel += kPairTileRows) {
      float* column = packed_.v + pair_place(chunk * size + channel, pair, kChunkPairs);
      for (int64_t i = 0; i < kPairTileRows; ++i) {
        column[i * kPairTileDepth] = pair_of(first[channel + i], second[channel + i]);
      }
    }
  }
}

void HeadSlot::pack_key_bias() {
  const std::span<float> bias(packed_.key_bias, context_.job.input.keys());
  context_.mask.read(batch_, head(), 0, 0, bias);
  key_bias_max_ = context_.kernels.max_of(bias);
  const float shift = std::isfinite(key_bias_max_) ? key_bias_max_ : 0;
  for (float& value : bias) {
    value = (value - shift) * kLog2E;
  }
}

void HeadSlot::check_unsampled_queries(int64_t chunk) {
  const TensorView& q = context_.job.input.q;
  const int64_t end = q.shape[1] * (chunk + 1) / context_.chunks;
  TokenBuffer token{};
  for (int64_t query = q.shape[1] * chunk / context_.chunks; query < end; ++query) {
    prefetch_token(q, batch_, query + kPrefetchDistance, head());
    load_token(q, batch_, query, head(), token.data());
    if (!all_finite(std::span(token).first(q.shape[3]))) return mark_non_finite();
  }
}

void HeadSlot::add_key_mass(std::span<const float> mass) {
  // No key's total passes the number of rows. Rounding each term to the last place of a number
  // above that makes every addition exact, and exact additions can come in any order.
  const Job& job = context_.job;
  const auto above_total = static_cast<double>(std::bit_ceil(job.plan->rows.size() + 1));
  const std::span<double> totals = job.statistics->key_mass.values<double>({batch_, index_});
  const std::lock_guard lock(results_mutex_);
  for (size_t key = 0; key < mass.size(); ++key) {
    totals[key] += (mass[key] + above_total) - above_total;
  }
}

void HeadSlot::mark_non_finite() {
  if (context_.job.statistics == nullptr) return;
  const std::lock_guard lock(results_mutex_);
  context_.job.statistics->non_finite.values<bool>({batch_})[index_] = true;
}

}  // namespace headscope::cpu
