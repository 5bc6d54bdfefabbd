#include "decoder/block.h"

#include <cmath>
#include <numbers>

#include "decoder/block_parts.h"
#include "decoder/rotation.h"

namespace headscope::decoding {
namespace {

using Scratch = DecodeContext::Scratch;

/// Normalises and rotates each head of a box's queries or keys.
void prepare_heads(Rows tokens, const Box& box, int64_t heads, int64_t head_size, const Norm& norm,
                   const Rotation& rotation) {
  box.for_each_line([&](int64_t frame, int64_t row, int64_t place) {
    for (int64_t i = 0; i < box.columns.size(); ++i) {
      const Rows own = {tokens[place + i], head_size};
      norm.apply(own, heads, own);
      for (int64_t head = 0; head < heads; ++head) {
        rotation.apply(own[head], {frame, row, box.columns.begin + i});
      }
    }
  });
}

}  // namespace

struct Block::Packed {
  Packed(const BlockWeights& weights, std::span<const float> timestep,
         DecodeContext& decode_context)
      : q(packed_once(weights.q, decode_context)),
        k(packed_once(weights.k, decode_context)),
        v(packed_once(weights.v, decode_context)),
        projection(packed_once(weights.projection, decode_context)),
        mlp(weights, decode_context),
        norm1(weights.norm1),
        norm2(weights.norm2),
        q_norm(weights.q_norm),
        k_norm(weights.k_norm) {
    if (!weights.context) return;
    context = packed_once(*weights.context, decode_context);
    std::vector<float> modulation = floats_of(*weights.modulation);
    std::transform(timestep.begin(), timestep.end(), modulation.begin(), modulation.begin(),
                   std::plus());
    norm1.modulate(modulation, 1);
    norm2.modulate(modulation, 4);
  }

  Linear q, k, v, projection;
  Mlp mlp;
  Norm norm1, norm2, q_norm, k_norm;
  std::optional<Linear> context;
  std::optional<Rotation> rotation;  ///< Of the frames that are being worked on.
};

Block::Block(const BlockWeights& weights, const neighborhood::Window& window, const Box& box,
             std::span<const float> modulation)
    : weights_(weights),
      window_(window),
      box_(box),
      seen_(window.seen_by(box)),
      width_(weights.q.outputs()),
      head_size_(weights.q_norm.shape[0]),
      planes_(window, box, width_ / head_size_, head_size_),
      modulation_(modulation) {}

Block::~Block() = default;

void Block::advance(Frames& arriving, Frames& finished, DecodeContext& decode_context) {
  if (arriving.empty()) return;
  if (!packed_) packed_ = std::make_unique<Packed>(weights_, modulation_, decode_context);
  while (next_to_finish_ < box_.frames.end) {
    Range frames = {next_to_finish_,
                    std::min(next_to_finish_ + neighborhood::kTileExtents[0], box_.frames.end)};
    int64_t arrived = first_in_view_ + std::ssize(in_view_);
    const int64_t lacking = window_.frames.seen_by(frames).end - arrived;
    if (lacking > 0 && !arriving.empty()) {
      const Range fresh = move_frames(arriving, waiting_, lacking);
      take_in(fresh, decode_context);
      arrived = fresh.end;
    }
    while (frames.size() > 0 && window_.frames.seen_by(frames).end > arrived) {
      --frames.end;
    }
    if (frames.size() == 0) return;
    finish(frames, decode_context);
    next_to_finish_ = move_frames(waiting_, finished, frames.size()).end;
    forget_before(window_.frames.seen_by(next_to_finish_).begin);
  }
  waiting_.clear();
  in_view_.clear();
  spare_.clear();
  packed_.reset();
}

void Block::forget_before(int64_t frame) {
  for (; first_in_view_ < frame; ++first_in_view_) {
    spare_.push_back(std::move(in_view_.front()));
    in_view_.pop_front();
  }
}

void Block::take_in(const Range& frames, DecodeContext& decode_context) {
  for (int64_t i = 0; i < frames.size(); ++i) {
    if (spare_.empty()) spare_.push_back(decode_context.allocate(2 * planes_.floats));
    in_view_.push_back(std::move(spare_.back()));
    spare_.pop_back();
  }
  const Box box = {frames, seen_.rows, seen_.columns};
  if (!decode_context.rehearses()) packed_->rotation.emplace(head_size_, box);
  const int64_t context_width = weights_.context ? weights_.context->inputs() : 0;
  const int64_t scratch = 3 * Scratch::floats_for(kBatchTokens, std::max(width_, context_width));
  const auto operations = static_cast<double>(2 * width_ * (2 * width_ + context_width));
  const std::vector<Box> batches = cut_into_batches(box, decode_context.threads());
  decode_context.run(std::ssize(batches), scratch, operations * static_cast<double>(box.tokens()),
                     [&](int64_t index, Scratch own) { project_keys(batches[index], own); });
}

void Block::project_keys(const Box& batch, Scratch scratch) const {
  const int64_t tokens = batch.tokens();
  const Rows x = scratch.rows(tokens, width_);
  const Rows projected = scratch.rows(tokens, width_);
  gather(waiting_, &Frame::x, batch, x);
  if (packed_->context) {
    const Rows context = scratch.rows(tokens, weights_.context->inputs());
    gather(waiting_, &Frame::context, batch, context);
    packed_->context->add_to(context, tokens, x);
    scatter(x, batch, waiting_, &Frame::x);
  }
  packed_->norm1.apply(x, tokens, x);

  const int64_t heads = width_ / head_size_;
  const auto keep = [&](int64_t offset) {
    batch.for_each_line([&](int64_t frame, int64_t row, int64_t place) {
      float* memory = in_view_[frame - first_in_view_].get() + offset;
      for (int64_t head = 0; head < heads; ++head) {
        put_line(planes_, memory, head, row, batch.columns,
                 {projected[place] + head * head_size_, projected.stride});
      }
    });
  };
  packed_->k.apply(x, tokens, projected);
  prepare_heads(projected, batch, heads, head_size_, packed_->k_norm, *packed_->rotation);
  keep(0);
  packed_->v.apply(x, tokens, projected);
  keep(planes_.floats);
}

void Block::finish(const Range& frames, DecodeContext& decode_context) {
  const Box box = {frames, box_.rows, box_.columns};
  if (!decode_context.rehearses()) packed_->rotation.emplace(head_size_, box);
  const std::vector<Box> tiles = neighborhood::cut_into_tiles(box, decode_context.threads());
  const int64_t scratch = Scratch::floats_for(tiles.front().tokens() + 2 * kBatchTokens, width_) +
                          2 * Scratch::floats_for(kBatchTokens, kHiddenPart) +
                          attention_scratch(window_, planes_);
  const auto operations =
      static_cast<double>(2 * width_ * ((2 + 3 * kHiddenPerWidth) * width_ + 2 * window_.keys()));
  decode_context.run(std::ssize(tiles), scratch, operations * static_cast<double>(box.tokens()),
                     [&](int64_t index, Scratch own) { finish_tile(tiles[index], own); });
}

void Block::finish_tile(const Box& tile, Scratch scratch) const {
  const Rows heads = scratch.rows(tile.tokens(), width_);
  const Rows x = scratch.rows(kBatchTokens, width_);
  const Rows normal = scratch.rows(kBatchTokens, width_);
  const std::vector<Box> batches = cut_into_batches(tile, 1);
  Rows next = heads;
  for (const Box& batch : batches) {
    gather(waiting_, &Frame::x, batch, x);
    packed_->norm1.apply(x, batch.tokens(), x);
    packed_->q.apply(x, batch.tokens(), next);
    next = next.from(batch.tokens());
  }
  prepare_heads(heads, tile, width_ / head_size_, head_size_, packed_->q_norm, *packed_->rotation);
  attend(tile, heads, scratch);
  next = heads;
  for (const Box& batch : batches) {
    gather(waiting_, &Frame::x, batch, x);
    packed_->projection.add_to(next, batch.tokens(), x);
    packed_->norm2.apply(x, batch.tokens(), normal);
    packed_->mlp.add_to(normal, batch.tokens(), x, scratch);
    scatter(x, batch, waiting_, &Frame::x);
    next = next.from(batch.tokens());
  }
}

void Block::attend(const Box& tile, Rows heads, Scratch scratch) const {
  std::vector<float*> keys;
  std::vector<float*> values;
  for (const Buffer& frame : in_view_) {
    keys.push_back(frame.get());
    values.push_back(frame.get() + planes_.floats);
  }
  const auto scale = static_cast<float>(std::numbers::log2e / std::sqrt(head_size_));
  float* const memory = scratch.floats(attention_scratch(window_, planes_));
  for (int64_t head = 0; head < width_ / head_size_; ++head) {
    neighborhood::best_kernels().attend({window_, planes_, tile, head, scale, keys, values,
                                         first_in_view_, heads.data + head * head_size_,
                                         heads.stride, memory});
  }
}

}  // namespace headscope::decoding
