// Finds the cheapest way to decode within the budget, and puts its tiles together.
#include "headscope/decoder.h"

#include "core/convert.h"
#include "core/fail.h"
#include "core/paths.h"
#include "decoder/chain.h"
#include "headscope/selectors.h"

namespace headscope {
namespace decoding {
namespace {

/// For what the context does not count: stacks, tables, and the checkpoint's pages being
/// packed.
constexpr int64_t kUncountedBytes = 24'000'000;

struct Tiling {
  std::vector<Box> tiles;
  bool streams = true;
  int64_t peak_bytes = 0;
  double operations = 0;
};

/// Ever finer cuts of the picture, each time across the tiles' longer side.
std::vector<std::vector<Box>> tilings_of(const Box& whole) {
  constexpr int64_t kSmallestSide = 16;
  std::vector<std::vector<Box>> tilings;
  for (int64_t down = 1, across = 1;;) {
    const int64_t rows = ceil_div(whole.rows.size(), down);
    const int64_t columns = ceil_div(whole.columns.size(), across);
    std::vector<Box>& tiles = tilings.emplace_back();
    for (const Range& some_rows : whole.rows.cut(rows)) {
      for (const Range& some_columns : whole.columns.cut(columns)) {
        tiles.push_back({whole.frames, some_rows, some_columns});
      }
    }
    if (std::max(rows, columns) <= kSmallestSide) return tilings;
    int64_t& count = rows >= columns ? down : across;
    count += std::max<int64_t>(count / 3, 1);
  }
}

class Decode {
 public:
  Decode(const Checkpoint& checkpoint, const TensorView& latent, const DecodeOptions& options,
         const Execution& execution)
      : checkpoint_(checkpoint),
        latent_(latent),
        options_(options),
        execution_(execution),
        video_(checkpoint.config, latent, options, 0),
        shape_(video_.video_shape()) {
    check_finite();
    for (int step = 0; step < video_.steps(); ++step) {
      modulations_.push_back(
          modulation_at(checkpoint, 1 - static_cast<double>(step) / video_.steps()));
    }
    tiling_ = choose_tiling(parse_size(options.memory_budget));
  }

  [[nodiscard]] DecodePlan plan() const {
    return {
        shape_,          video_.noise_shape(), static_cast<int>(tiling_.tiles.size()),
        tiling_.streams, tiling_.peak_bytes,   tiling_.operations * static_cast<double>(shape_[0])};
  }

  void run(const FrameSink& sink) const {
    DecodeContext decode_context(execution_, plan().operations);
    for (int64_t video = 0; video < shape_[0]; ++video) {
      run_video(video, decode_context, sink);
    }
  }

 private:
  void check_finite() const {
    const Tensor channels(DType::kFloat32, {checkpoint_.config.latent_channels});
    const Extents& grid = video_.latent_grid();
    for (int64_t video = 0; video < shape_[0]; ++video) {
      const PaddedLatent padded(checkpoint_.config, latent_, options_, video);
      for (int64_t i = 0; i < grid[0] * grid[1] * grid[2]; ++i) {
        padded.read_latent({i / grid[2] / grid[1], i / grid[2] % grid[1], i % grid[2]},
                           channels.values<float>().data());
        if (!all_finite(channels.values<float>())) fail("the latent holds NaN or infinity");
      }
    }
  }

  /// Stops once a tile is over the limit.
  [[nodiscard]] Tiling rehearse(const std::vector<Box>& tiles, bool streams, int64_t limit) const {
    // One frame being put together, one being handed over, and what a sink makes of it.
    const int64_t outside = kUncountedBytes + 3 * 4 * shape_[1] * shape_[3] * shape_[4];
    DecodeContext decode_context(execution_, std::nullopt);
    for (const Box& tile : tiles) {
      if (execution_.progress) execution_.progress(0);
      decode_tile(checkpoint_, video_, modulations_, tile, streams, decode_context,
                  [](const Frame&) {});
      if (decode_context.peak_bytes() + outside > limit) break;
    }
    return {tiles, streams, decode_context.peak_bytes() + outside, decode_context.operations()};
  }

  [[nodiscard]] Tiling choose_tiling(int64_t budget) const {
    const std::vector<std::vector<Box>> tilings = tilings_of(video_.kept());
    for (const std::vector<Box>& tiles : tilings) {
      const Tiling streamed = rehearse(tiles, true, budget);
      const Tiling layered = rehearse(tiles, false, budget);
      const Tiling& smaller = streamed.peak_bytes < layered.peak_bytes ? streamed : layered;
      if (smaller.peak_bytes <= budget) return smaller;
    }
    const int64_t unlimited = std::numeric_limits<int64_t>::max();
    const int64_t least = std::min(rehearse(tilings.back(), true, unlimited).peak_bytes,
                                   rehearse(tilings.back(), false, unlimited).peak_bytes);
    fail(
        "memory_budget={} is too small for this decode, which needs {} MB at the least; more "
        "makes it faster",
        excerpt(options_.memory_budget), ceil_div(least, 1'000'000));
  }

  /// Puts a tile's patches into a frame.
  void place(const float* patches, const Box& tile, const Tensor& picture) const {
    const int64_t size = checkpoint_.config.patch;
    const Box& kept = video_.kept();
    float* const pixels = picture.values<float>().data();
    for (int64_t token = 0; token < tile.frame_tokens(); ++token) {
      const int64_t top = (tile.rows.begin - kept.rows.begin + token / tile.columns.size()) * size;
      const int64_t left =
          (tile.columns.begin - kept.columns.begin + token % tile.columns.size()) * size;
      for (int64_t channel = 0; channel < shape_[1]; ++channel) {
        for (int64_t i = 0; i < size * size; ++i) {
          pixels[(channel * shape_[3] + top + i % size) * shape_[4] + left + i / size] = *patches++;
        }
      }
    }
  }

  /// A tile is decoded for all frames, so those of all but the last wait on disk.
  void run_video(int64_t video, DecodeContext& decode_context, const FrameSink& sink) const {
    const PaddedLatent padded(checkpoint_.config, latent_, options_, video);
    const std::vector<Box>& tiles = tiling_.tiles;
    const auto disk = tiles.size() > 1 ? std::make_shared<SpillFile>(cache_folder()) : nullptr;
    std::vector<std::vector<StoredTensor>> waiting(shape_[2]);
    for (const Box& tile : tiles) {
      const auto take = [&](const Frame& frame) {
        const Tensor patches(DType::kFloat32, {tile.frame_tokens(), frame.pixels.width});
        gather({frame}, &Frame::pixels, {{frame.number, frame.number + 1}, tile.rows, tile.columns},
               {patches.values<float>().data(), frame.pixels.width});
        if (!all_finite(patches.values<float>())) {
          fail("frame {} came out as NaN or infinity; the noise or the weights hold such values",
               frame.number);
        }
        std::vector<StoredTensor>& earlier = waiting[frame.number];
        if (&tile != &tiles.back()) {
          earlier.emplace_back(patches, disk);
          return;
        }
        const Tensor picture(DType::kFloat32, {shape_[1], shape_[3], shape_[4]});
        place(patches.values<float>().data(), tile, picture);
        for (size_t i = 0; i < earlier.size(); ++i) {
          place(earlier[i].load().values<float>().data(), tiles[i], picture);
        }
        sink(video, frame.number, picture);
      };
      decode_tile(checkpoint_, padded, modulations_, tile, tiling_.streams, decode_context, take);
    }
  }

  const Checkpoint& checkpoint_;
  const TensorView& latent_;
  const DecodeOptions& options_;
  const Execution& execution_;
  PaddedLatent video_;
  Shape shape_;
  std::vector<std::vector<float>> modulations_;
  Tiling tiling_;
};

}  // namespace
}  // namespace decoding

std::string DecodePlan::describe() const {
  return fmt::format("{} frame{} of {}x{}: {:.3g} TFLOP in {} tile{}, {}, in {} of memory",
                     video_shape[2], video_shape[2] == 1 ? "" : "s", video_shape[4], video_shape[3],
                     operations / 1e12, tiles, tiles == 1 ? "" : "s",
                     streams ? "streamed" : "layer by layer", format_size(peak_bytes));
}

Decoder Decoder::load(const std::filesystem::path& path) {
  Decoder decoder;
  decoder.checkpoint_ = std::make_shared<decoding::Checkpoint>(path);
  return decoder;
}

std::string Decoder::describe() const {
  const decoding::Config& config = checkpoint_->config;
  std::vector<int64_t> widths;
  for (const decoding::StageConfig& stage : config.stages) {
    widths.push_back(stage.width);
  }
  return fmt::format("{} latent channels, widths {}-{}, window {}, {} {} step{}",
                     config.latent_channels, fmt::join(widths, "-"), config.diffusion.width,
                     fmt::join(config.diffusion.kernel, "x"), config.steps,
                     config.predicts_x0 ? "x0" : "v", config.steps == 1 ? "" : "s");
}

DecodePlan Decoder::plan(const TensorView& latent, const DecodeOptions& options,
                         const Execution& execution) const {
  return decoding::Decode(*checkpoint_, latent, options, execution).plan();
}

void Decoder::decode(const TensorView& latent, const FrameSink& sink, const DecodeOptions& options,
                     const Execution& execution) const {
  decoding::Decode(*checkpoint_, latent, options, execution).run(sink);
}

Tensor Decoder::decode(const TensorView& latent, const DecodeOptions& options,
                       const Execution& execution) const {
  const decoding::Decode decode(*checkpoint_, latent, options, execution);
  Tensor videos(DType::kFloat32, decode.plan().video_shape);
  decode.run([&](int64_t video, int64_t frame, const Tensor& pixels) {
    for (int64_t channel = 0; channel < pixels.shape()[0]; ++channel) {
      videos[video][channel][frame].copy_from(pixels[channel]);
    }
  });
  return videos;
}

}  // namespace headscope
