#include "decoder/chain.h"

#include "decoder/block.h"
#include "decoder/upsample.h"

namespace headscope::decoding {
namespace {

/// Built from the last layer to the first, as what each must compute follows from the next.
struct Chain {
  void prepend_blocks(const std::vector<BlockWeights>& blocks, const neighborhood::Window& window,
                      std::span<const float> modulation = {}) {
    for (size_t i = blocks.size(); i-- > 0;) {
      layers.push_front(std::make_unique<Block>(blocks[i], window, needed, modulation));
      needed = window.seen_by(needed);
    }
  }

  Box needed;
  std::deque<std::unique_ptr<Layer>> layers = {};
};

Chain build_chain(const Checkpoint& checkpoint, const PaddedLatent& padded,
                  std::span<const std::vector<float>> modulations, const Box& tile) {
  const Config& config = checkpoint.config;
  Chain chain = {tile};
  for (int step = padded.steps() - 1; step >= 0; --step) {
    chain.layers.push_front(std::make_unique<PixelsOut>(checkpoint, padded, chain.needed, step));
    chain.prepend_blocks(checkpoint.diffusion, {padded.token_grid(), config.diffusion.kernel},
                         modulations[step]);
    chain.layers.push_front(std::make_unique<PixelsIn>(checkpoint, padded, chain.needed, step));
  }
  std::vector<Extents> grids = {padded.latent_grid()};
  for (const StageConfig& stage : config.stages) {
    grids.push_back(Upsample::finer_grid(grids.back(), stage.stride));
  }
  for (int stage = kContextStages - 1; stage >= 0; --stage) {
    const StageConfig& own = config.stages.at(stage);
    auto upsample =
        std::make_unique<Upsample>(checkpoint.upsamples.at(stage), own.stride, chain.needed);
    chain.needed = upsample->source();
    chain.layers.push_front(std::move(upsample));
    chain.prepend_blocks(checkpoint.stages.at(stage), {grids[stage], own.kernel});
  }
  chain.layers.push_front(std::make_unique<LatentIn>(checkpoint, padded, chain.needed));
  return chain;
}

}  // namespace

void decode_tile(const Checkpoint& checkpoint, const PaddedLatent& padded,
                 std::span<const std::vector<float>> modulations, const Box& tile, bool streams,
                 DecodeContext& decode_context, const std::function<void(const Frame&)>& take) {
  const Chain chain = build_chain(checkpoint, padded, modulations, tile);
  std::vector<Frames> queues(chain.layers.size() + 1);
  // At the end of the latent all layers let go of the frames that they held back. Passing those on
  // a few at a time keeps them from piling up.
  const int64_t at_once = streams ? neighborhood::kTileExtents[0] : std::numeric_limits<int>::max();
  const std::function<void(size_t)> flow = [&](size_t layer) {
    while (!queues[layer].empty()) {
      Frames some;
      move_frames(queues[layer], some, at_once);
      if (layer == chain.layers.size()) {
        std::for_each(some.begin(), some.end(), take);
        continue;
      }
      chain.layers[layer]->advance(some, queues[layer + 1], decode_context);
      flow(layer + 1);
    }
  };
  for (const Range& frames : chain.needed.frames.cut(streams ? 1 : at_once)) {
    for (int64_t frame = frames.begin; frame < frames.end; ++frame) {
      queues.front().push_back({frame, {}});
    }
    flow(0);
  }
}

}  // namespace headscope::decoding
