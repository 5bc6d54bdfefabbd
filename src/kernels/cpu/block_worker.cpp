// Takes one block of queries through the cpu engine, in memory that its thread reuses:
//
// 1. Transposes the queries into panels, scaled so that q.k is a score in base 2.
// 2. Finds the keys that the mask leaves to each panel (live_keys.cpp).
// 3. Runs attend-inl.h and, for a profile, measure-inl.h.
// 4. Divides by each query's total, and writes the output, the statistics or the weights.
#include "kernels/cpu/block_worker.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "core/convert.h"
#include "core/numbers.h"
#include "kernels/cpu/denormals.h"

namespace headscope::cpu {
namespace {

int64_t depth_of_pairs(const Block& block) {
  return block.unit == PairUnit::kNone ? 0 : pair_depth(block.head_size);
}

}  // namespace

BlockWorker::BlockWorker(const JobContext& context, int64_t max_panels)
    : context_(context),
      job_(context.job),
      width_(context.kernels.panel_width),
      panels_(max_panels),
      live_(max_panels * context.chunks),
      bias_bounds_(context.mask.varies_by_query() ? job_.input.keys() : 0),
      valid_(max_panels * width_),
      key_row_(job_.input.keys()) {
  block_.keys = job_.input.keys();
  block_.head_size = job_.input.head_size();
  block_.padded_value_size = context.padded_value_size;
  block_.keeps_probabilities = job_.statistics != nullptr || job_.weights != nullptr;
  block_.unit = context.unit;
  block_.scale = static_cast<float>(job_.input.effective_scale() * std::numbers::log2e);
  block_.plan = job_.plan;
  block_.query_mask = context.mask.varies_by_query() ? &context.mask : nullptr;
  block_.key_mass = key_row_.data();

  const bool positional = job_.plan != nullptr && job_.plan->layout;
  const std::vector<std::pair<float * Panel::*, int64_t>> buffers = {
      {&Panel::q, block_.head_size},
      {&Panel::q_pairs, depth_of_pairs(block_)},
      {&Panel::output, context.padded_value_size},
      {&Panel::mask_max, 1},
      {&Panel::chunk_max, context.chunks},
      {&Panel::chunk_sum, context.chunks},
      {&Panel::chunk_moment, context.chunks},
      {&Panel::chunk_scale, context.chunks},
      {&Panel::total, 1},
      {&Panel::moment, 1},
      {&Panel::position, 3},
      {&Panel::frame_mass, positional ? job_.plan->layout->frames + 1 : 1},
      {&Panel::columns, job_.plan != nullptr ? column_count(*job_.plan) : 0},
      {&Panel::probabilities,
       (block_.keeps_probabilities ? context.chunks : 1) * kChunkKeys + kPrefetchKeys}};
  int64_t entries = 0;
  for (const auto& [buffer, length] : buffers) {
    entries += length;
  }
  memory_ = Tensor(DType::kFloat32, {max_panels, entries, width_});
  float* next = memory_.values<float>().data();
  for (int64_t done = 0; Panel & panel : panels_) {
    for (const auto& [buffer, length] : buffers) {
      panel.*buffer = std::exchange(next, next + length * width_);
    }
    panel.live = std::span(live_).subspan(done++ * context.chunks, context.chunks);
    for (int64_t chunk = 0; chunk < context.chunks; ++chunk) {
      panel.live[chunk] = {chunk * kChunkKeys, std::min((chunk + 1) * kChunkKeys, block_.keys)};
    }
  }
}

void BlockWorker::run(HeadSlot& slot, int64_t first, int64_t count) {
  [[maybe_unused]] const FlushDenormals flush;
  block_.batch = slot.batch();
  block_.head = slot.head();
  block_.packed = slot.packed();
  block_.panels = std::span(panels_).first(ceil_div(count, width_));
  for (int64_t done = 0; Panel & panel : block_.panels) {
    panel.queries = job_.queries.subspan(first + done, std::min(width_, count - done));
    load_queries(slot, panel, std::span(valid_).subspan(done));
    if (context_.mask.active()) find_live_keys(slot, panel);
    if (job_.plan != nullptr && job_.plan->layout) locate_queries(panel);
    done += width_;
  }

  context_.kernels.attend(block_);
  if (job_.statistics != nullptr) {
    context_.kernels.measure(block_);
    slot.add_key_mass(key_row_);
  }

  for (int64_t done = 0; const Panel& panel : block_.panels) {
    const std::span<uint8_t> valid = std::span(valid_).subspan(done, panel.queries.size());
    const float* row_max = panel.chunk_max + (context_.chunks - 1) * width_;
    for (size_t lane = 0; lane < valid.size(); ++lane) {
      const bool overflowed = !std::isfinite(row_max[lane]) || !std::isfinite(panel.total[lane]);
      if (overflowed) valid[lane] = 0;
    }
    if (contains(valid, 0)) slot.mark_non_finite();
    if (job_.output != nullptr) write_output(slot, panel, valid);
    if (job_.statistics != nullptr) write_statistics(slot, panel, first + done);
    if (job_.weights != nullptr) write_weights(slot, panel, first + done, valid);
    done += width_;
  }
}

void BlockWorker::load_queries(const HeadSlot& slot, const Panel& panel, std::span<uint8_t> valid) {
  const AttentionInput& input = job_.input;
  for (const int query : panel.queries) {
    prefetch_token(input.q, slot.batch(), query, slot.head());
  }
  if (std::ssize(panel.queries) < width_) {
    std::fill_n(panel.q, block_.head_size * width_, 0.0F);
    std::fill_n(panel.q_pairs, depth_of_pairs(block_) * width_, 0.0F);
  }

  bias_bounds_.clear();
  std::array<float, kMaxHeadSize> buffer{};
  const std::span<float> token(buffer.data(), block_.head_size);
  for (int64_t lane = 0; lane < std::ssize(panel.queries); ++lane) {
    load_token(input.q, slot.batch(), panel.queries[lane], slot.head(), token.data());
    // Taking the maximum off a mask row changes no weight, and keeps a bias such as -10000 on every
    // key from rounding the scores away.
    const float highest_bias = mask_max(slot, panel.queries[lane]);
    panel.mask_max[lane] = std::isfinite(highest_bias) ? highest_bias : 0;
    if (block_.query_mask != nullptr) bias_bounds_.add(key_row_, panel.mask_max[lane]);
    valid[lane] =
        static_cast<uint8_t>(slot.keys_finite() && all_finite(token) && highest_bias < kInfinity);
    const bool has_scores = std::abs(highest_bias) < kAbsorbingBias;
    const float factor = has_scores ? block_.scale : 0;
    for (int64_t i = 0; i < std::ssize(token); ++i) {
      panel.q[i * width_ + lane] = token[i] * factor;
    }
    for (int64_t i = 0; i < depth_of_pairs(block_); ++i) {
      panel.q_pairs[i * width_ + lane] = has_scores ? pair_of(buffer[2 * i], buffer[2 * i + 1]) : 0;
    }
  }
}

float BlockWorker::mask_max(const HeadSlot& slot, int query) {
  if (block_.query_mask == nullptr) return slot.key_bias_max();
  block_.query_mask->read(slot.batch(), slot.head(), query, 0, key_row_);
  return context_.kernels.max_of(key_row_);
}

void BlockWorker::find_live_keys(const HeadSlot& slot, const Panel& panel) const {
  std::span<const float> highest = bias_bounds_.highest();
  std::span<const float> lowest = bias_bounds_.lowest();
  if (block_.query_mask == nullptr) highest = lowest = {slot.packed().key_bias, key_row_.size()};
  const float longest_query = context_.kernels.longest_query(panel, block_.head_size);
  const float score_bound = std::sqrt(longest_query) * std::sqrt(slot.longest_key());

  const auto clear_probabilities = [&](int64_t begin, int64_t end) {
    if (!block_.keeps_probabilities || begin >= end) return;
    std::fill(panel.probabilities + begin * width_, panel.probabilities + end * width_, 0.0F);
  };
  for (int64_t chunk = 0; chunk < context_.chunks; ++chunk) {
    const LiveKeys now = live_keys_of(chunk, highest, lowest, score_bound, context_.key_step());
    const LiveKeys before = std::exchange(panel.live[chunk], now);
    clear_probabilities(before.begin, std::min(before.end, now.begin));
    clear_probabilities(std::max(before.begin, now.end), before.end);
  }
}

void BlockWorker::locate_queries(const Panel& panel) const {
  constexpr GridPosition kOffGrid{-1, -3, -3};  // Beside no place of the picture.
  const int64_t offset = job_.input.query_offset.value_or(0);
  for (int64_t lane = 0; lane < width_; ++lane) {
    GridPosition position = kOffGrid;
    if (lane < std::ssize(panel.queries)) {
      position = job_.plan->layout->position_of(offset + panel.queries[lane]).value_or(kOffGrid);
    }
    panel.position[lane] = static_cast<float>(position.frame);
    panel.position[width_ + lane] = static_cast<float>(position.row);
    panel.position[2 * width_ + lane] = static_cast<float>(position.column);
  }
}

void BlockWorker::write_output(const HeadSlot& slot, const Panel& panel,
                               std::span<const uint8_t> valid) const {
  std::array<float, kMaxHeadSize> buffer{};
  const std::span<float> token(buffer.data(), job_.input.value_size());
  for (int64_t lane = 0; lane < std::ssize(valid); ++lane) {
    if (valid[lane] == 0 || panel.total[lane] == 0) {
      std::fill(token.begin(), token.end(), valid[lane] == 0 ? kNaN : 0.0F);
    } else {
      const float inverse = 1 / panel.total[lane];
      for (int64_t i = 0; i < std::ssize(token); ++i) {
        token[i] = panel.output[i * width_ + lane] * inverse;
      }
    }
    const auto destination = job_.output->bytes({slot.batch(), panel.queries[lane], slot.head()});
    store_floats(token, job_.output->dtype(), destination.data());
  }
}

void BlockWorker::write_statistics(const HeadSlot& slot, const Panel& panel, int64_t first) const {
  const int64_t count = std::ssize(panel.queries);
  for (int64_t lane = 0; lane < count; ++lane) {
    // With weights w = probability / total, -sum w ln w = ln total - the mean exponent, in nats.
    const float total = panel.total[lane];
    const float entropy = std::log(total) - panel.moment[lane] / total * std::numbers::ln2_v<float>;
    panel.columns[kRowEntropy * width_ + lane] = total > 0 ? entropy : kNaN;
  }
  for (int64_t column = 0; column < column_count(*job_.plan); ++column) {
    const auto rows = job_.statistics->values.values<float>({slot.batch(), slot.index(), column});
    std::copy_n(panel.columns + column * width_, count, &rows[job_.first_row + first]);
  }
}

void BlockWorker::write_weights(const HeadSlot& slot, const Panel& panel, int64_t first,
                                std::span<const uint8_t> valid) const {
  for (int64_t lane = 0; lane < std::ssize(valid); ++lane) {
    const std::span<float> row = job_.weights->values<float>({slot.batch(), first + lane});
    for (size_t i = 0; i < row.size(); ++i) {
      const int64_t key = job_.weight_keys[i];
      const float scale = panel.chunk_scale[key / kChunkKeys * width_ + lane];
      row[i] = valid[lane] != 0 ? panel.probabilities[key * width_ + lane] * scale : kNaN;
    }
  }
}

}  // namespace headscope::cpu
