// LTX-2's diffusion video decoder, on the CPU in fp32.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "headscope/execution.h"
#include "headscope/tensor.h"

namespace headscope {

struct DecodeOptions {
  /// The starting pixels, of `DecodePlan::noise_shape`. Otherwise each is drawn from the seed and
  /// its position.
  std::optional<TensorView> noise = {};
  uint64_t seed = 0;
  std::optional<int> steps = {};  ///< Default: the checkpoint's.

  /// For weights and activations, but not for a result that is returned whole. The result is the
  /// same to the bit under any budget.
  std::string memory_budget = "8GB";
};

/// How a latent will be decoded.
struct DecodePlan {
  Shape video_shape;  ///< [batch, channels, frames, height, width]
  Shape noise_shape;  ///< Likewise; larger if the latent is small enough to be padded.
  int tiles = 1;

  /// Whether frames flow through all layers at once, in memory that does not grow with their
  /// number. Otherwise each layer takes all frames in turn, which needs less for a short video.
  bool streams = true;
  int64_t peak_bytes = 0;
  double operations = 0;  ///< Of the products, with those that tiles repeat.

  [[nodiscard]] std::string describe() const;
};

/// Gets each frame in order, as fp32 [channels, height, width], nominally from -1 to 1.
using FrameSink = std::function<void(int64_t video, int64_t frame, const Tensor& pixels)>;

namespace decoding {
struct Checkpoint;
}

/// Latents are [batch, channels, frames, rows, columns], normalised as a sampler leaves them.
class Decoder {
 public:
  /// Maps one of Lightricks' safetensors files, or a diffusers folder, and checks every tensor.
  [[nodiscard]] static Decoder load(const std::filesystem::path& path);

  /// Throws whatever `decode` would for its arguments.
  [[nodiscard]] DecodePlan plan(const TensorView& latent, const DecodeOptions& options = {},
                                const Execution& execution = {}) const;

  void decode(const TensorView& latent, const FrameSink& sink, const DecodeOptions& options = {},
              const Execution& execution = {}) const;

  [[nodiscard]] Tensor decode(const TensorView& latent, const DecodeOptions& options = {},
                              const Execution& execution = {}) const;

  /// Writes a .safetensors file, a video through ffmpeg, or, for a path with no suffix, a folder of
  /// PNG frames.
  void save(const TensorView& latent, const std::filesystem::path& path, double frame_rate = 24,
            const DecodeOptions& options = {}, const Execution& execution = {}) const;

  [[nodiscard]] std::string describe() const;

 private:
  std::shared_ptr<const decoding::Checkpoint> checkpoint_;
};

/// From a file of ComfyUI's Save Latent, or any safetensors file with `latent` or one tensor.
[[nodiscard]] Tensor load_latent(const std::filesystem::path& path);

/// A safetensors file's tensor `noise`.
[[nodiscard]] Tensor load_noise(const std::filesystem::path& path);

}  // namespace headscope
