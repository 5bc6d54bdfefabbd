#include "decoder/checkpoint.h"

#include <set>

#include "core/convert.h"
#include "core/fail.h"
#include "core/paths.h"

namespace headscope::decoding {
namespace {

namespace fs = std::filesystem;

Json read_json_file(const fs::path& path) {
  return parse_json(decode_text(map_file(path).text()));
}

/// The one file, or else the shards or a variant such as *.bf16.safetensors.
std::set<fs::path> diffusers_files(const fs::path& folder) {
  const std::string stem = "diffusion_pytorch_model";
  if (fs::exists(folder / (stem + ".safetensors"))) return {folder / (stem + ".safetensors")};
  std::set<fs::path> files;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const std::string name = utf8(entry.path().filename());
    if (name.starts_with(stem) && name.ends_with(".safetensors")) files.insert(entry.path());
  }
  if (files.empty()) fail("it has no {}.safetensors", stem);
  return files;
}

class Reader {
 public:
  Reader(const Checkpoint& checkpoint, bool is_diffusers)
      : files_(checkpoint.files),
        config_(checkpoint.config),
        is_diffusers_(is_diffusers),
        root_(has("vae.decoder.conv_in.weight") || has("vae.decoder.conv_out.weight") ? "vae."
                                                                                      : "") {}

  [[nodiscard]] const char* named(const char* lightricks, const char* diffusers) const {
    return is_diffusers_ ? diffusers : lightricks;
  }

  [[nodiscard]] TensorView outside_decoder(const std::string& name, const Shape& shape) const {
    for (const SafetensorsFile& file : files_) {
      if (!file.contains(root_ + name)) continue;
      TensorView view = file.tensor(root_ + name).view();
      if (view.shape != shape || !is_floating(view.dtype)) {
        fail("tensor '{}' is {} {}, and its config needs floats of {}", root_ + name,
             name_of(view.dtype), format_shape(view.shape), format_shape(shape));
      }
      return view;
    }
    fail("tensor '{}' is missing", root_ + name);
  }

  [[nodiscard]] TensorView tensor(const std::string& name, const Shape& shape) const {
    return outside_decoder("decoder." + name, shape);
  }

  [[nodiscard]] Affine affine(const std::string& name, int64_t outputs, int64_t inputs) const {
    return {tensor(name + ".weight", {outputs, inputs}), tensor(name + ".bias", {outputs})};
  }

  [[nodiscard]] BlockWeights block(const std::string& at, int64_t width) const {
    const int64_t hidden = kHiddenPerWidth * width;
    BlockWeights block = {
        .norm1 = tensor(at + "norm1.weight", {width}),
        .q_norm =
            tensor(at + named("attn.q_norm.weight", "attn.norm_q.weight"), {config_.head_size}),
        .k_norm =
            tensor(at + named("attn.k_norm.weight", "attn.norm_k.weight"), {config_.head_size}),
        .norm2 = tensor(at + "norm2.weight", {width}),
        .projection = affine(at + named("attn.proj", "attn.to_out.0"), width, width),
        .gate = {tensor(at + "mlp.w_gate.weight", {hidden, width})},
        .up = {tensor(at + "mlp.w_up.weight", {hidden, width})},
        .down = {tensor(at + "mlp.w_down.weight", {width, hidden})}};
    const auto part = [&](int index, const char* name) {
      if (is_diffusers_) return affine(at + name, width, width);
      return affine(at + "attn.qkv", 3 * width, width).some_outputs(index * width, width);
    };
    block.q = part(0, "attn.to_q");
    block.k = part(1, "attn.to_k");
    block.v = part(2, "attn.to_v");
    return block;
  }

  [[nodiscard]] BlockWeights diffusion_block(const std::string& at) const {
    const int64_t width = config_.diffusion.width;
    const auto gate = [&](const char* name) {
      const bool is_there = has(root_ + "decoder." + at + name);
      return is_there ? std::optional(tensor(at + name, {width})) : std::nullopt;
    };
    BlockWeights weights = block(at, width);
    weights.modulation = tensor(at + "scale_shift_table", {kModulationRows, width});
    weights.context = affine(at + "context_proj", width, config_.context_width);
    weights.context->gate = gate("gate_ctx");
    weights.projection.gate = gate("gate_msa");
    weights.down.gate = gate("gate_mlp");
    return weights;
  }

 private:
  [[nodiscard]] bool has(const std::string& name) const {
    return std::any_of(files_.begin(), files_.end(),
                       [&](const SafetensorsFile& file) { return file.contains(name); });
  }

  const std::vector<SafetensorsFile>& files_;
  const Config& config_;
  bool is_diffusers_;
  std::string root_;
};

/// Returns whether the layout is diffusers'.
bool open_files(const fs::path& path, Checkpoint& checkpoint) {
  fs::path folder = path;
  if (!fs::is_directory(path)) {
    const Metadata& metadata = checkpoint.files.emplace_back(path).metadata();
    if (metadata.contains("config")) {
      checkpoint.config = read_lightricks_config(parse_json(metadata.at("config")));
      return false;
    }
    if (utf8(path.filename()).find("-of-0") != std::string::npos) {
      fail("it is one shard of several; give its folder");
    }
    folder = path.parent_path();
  } else if (fs::is_directory(path / "diffusion_decoder")) {
    folder /= "diffusion_decoder";
  }
  if (!fs::exists(folder / "config.json")) {
    fail("it has no config, in its metadata or as a config.json");
  }
  checkpoint.config = read_diffusers_config(read_json_file(folder / "config.json"));
  if (checkpoint.files.empty()) {
    for (const fs::path& file : diffusers_files(folder)) {
      checkpoint.files.emplace_back(file);
    }
  }
  return true;
}

void find_weights(const Reader& read, Checkpoint& out) {
  const Config& config = out.config;
  const Shape channels = {config.latent_channels};
  out.latent_mean = read.outside_decoder(
      read.named("per_channel_statistics.mean-of-means", "latents_mean"), channels);
  out.latent_std = read.outside_decoder(
      read.named("per_channel_statistics.std-of-means", "latents_std"), channels);
  out.latent_in = read.affine("conv_in", config.stages[0].width, config.latent_channels);
  for (int stage = 0; stage < kContextStages; ++stage) {
    const StageConfig& own = config.stages.at(stage);
    for (int block = 0; block < own.depth; ++block) {
      out.stages.at(stage).push_back(
          read.block(fmt::format("det_stages.{}.{}.", stage, block), own.width));
    }
    const int64_t next =
        stage + 1 < kContextStages ? config.stages.at(stage + 1).width : config.context_width;
    const int64_t spread = own.stride[0] * own.stride[1] * own.stride[2];
    out.upsamples.at(stage) =
        read.affine(fmt::format("upsamples.{}.proj", stage), next * spread, own.width);
  }
  const int64_t width = config.diffusion.width;
  const int64_t time = config.time_width;
  out.time_in = read.affine(read.named("t_embedder.mlp.0", "t_embedder.timestep_embedder.linear_1"),
                            time, kTimeFeatures);
  out.time_out = read.affine(
      read.named("t_embedder.mlp.2", "t_embedder.timestep_embedder.linear_2"), time, time);
  out.modulation = read.affine("shared_adaln.proj", kModulationRows * width, time);
  out.pixels_in = read.affine("conv_in_x_t", width, config.patch_values());
  out.pixels_out = read.affine("conv_out", config.patch_values(), width);
  out.norm_out = read.tensor("norm_out.weight", {width});
  for (int block = 0; block < config.diffusion.depth; ++block) {
    out.diffusion.push_back(read.diffusion_block(fmt::format("diff_blocks.{}.", block)));
  }
}

}  // namespace

Affine Affine::some_outputs(int64_t first, int64_t count, int64_t step) const {
  const auto cut = [&](TensorView view) {
    view.data = view.address({first});
    view.shape[0] = count;
    view.strides[0] *= step;
    return view;
  };
  Affine part = {cut(weight)};
  if (bias) part.bias = cut(*bias);
  if (gate) part.gate = cut(*gate);
  return part;
}

Checkpoint::Checkpoint(const fs::path& path) {
  try {
    const bool is_diffusers = open_files(path, *this);
    find_weights(Reader(*this, is_diffusers), *this);
  } catch (const UsageError& error) {
    fail<FileError>("{} cannot be used as a decoder: {}", in_quotes(path), error.what());
  } catch (const Json::exception& error) {
    fail<FileError>("{} has a damaged config: {}", in_quotes(path), excerpt(error.what(), 200));
  }
}

std::vector<float> floats_of(const TensorView& view) {
  std::vector<float> values(element_count(view.shape));
  load_floats(view.address({}), view.dtype, view.strides.back(), values);
  return values;
}

}  // namespace headscope::decoding
