#include "decoder/config.h"

#include "core/fail.h"
#include "core/numbers.h"
#include "core/text.h"
#include "kernels/neighborhood/planes.h"

namespace headscope::decoding {
namespace {

constexpr int64_t kLargestSize = 1 << 16;

int64_t size_from(const Json& value, const char* name, int64_t lowest = 1,
                  int64_t highest = kLargestSize) {
  if (!value.is_number_integer() || value < lowest || value > highest) {
    fail("its {} has {}, which is no whole number from {} to {}", name, excerpt(dump_json(value)),
         lowest, highest);
  }
  return value.get<int64_t>();
}

Extents extents_from(const Json& value, const char* name) {
  constexpr int64_t kLargestKernel = 64;
  if (!value.is_array() || value.size() != 3) fail("its {} needs three numbers an entry", name);
  return {size_from(value[0], name, 1, kLargestKernel),
          size_from(value[1], name, 1, kLargestKernel),
          size_from(value[2], name, 1, kLargestKernel)};
}

void check_geometry(const Config& config, const Json& upsamples) {
  Extents scale = {1, config.patch, config.patch};
  for (int stage = 0; stage < kContextStages; ++stage) {
    const StageConfig& own = config.stages.at(stage);
    const bool is_last = stage + 1 == kContextStages;
    const int64_t next = is_last ? config.context_width : config.stages.at(stage + 1).width;
    if (next * size_from(upsamples[stage].at(1), "reduction") != own.width) {
      fail("stage {} is {} wide, which its reduction does not take to {}", stage + 1, own.width,
           next);
    }
    if (own.stride[0] > 2) fail("its strides in time must be 1 or 2");
    for (int axis = 0; axis < 3; ++axis) {
      scale.at(axis) *= own.stride.at(axis);
    }
  }
  if (scale != Extents{kFramesPerLatent, kPixelsPerLatent, kPixelsPerLatent}) {
    fail("its strides and patch size enlarge by {}, not by 8x32x32", fmt::join(scale, "x"));
  }
  for (int stage = 0; stage <= kContextStages; ++stage) {
    const int64_t width =
        (stage < kContextStages ? config.stages.at(stage) : config.diffusion).width;
    if (width % config.head_size != 0 || config.head_size % 8 != 0) {
      fail("its head size {} must be a multiple of 8 that divides the width {}", config.head_size,
           width);
    }
  }
}

/// `given` has Lightricks' names.
Config read_fields(const Json& given) {
  constexpr int kMostLayers = 256;
  Json fields = parse_json(R"({
    "in_channels": 128, "out_channels": 3, "patch_size": 4, "head_dim": 64,
    "stage_channels": [1024, 512, 256, 256, 128], "stage_depths": [4, 6, 4, 2, 8],
    "stage_kernels": [[3, 7, 7], [3, 7, 7], [3, 5, 5], [3, 5, 5]],
    "upsamples": [[[1, 2, 2], 2], [[2, 1, 1], 2], [[2, 2, 2], 1], [[2, 2, 2], 2]],
    "stage5_kernel": [3, 7, 7], "t_emb_dim": 384, "default_num_inference_steps": 2,
    "timestep_scale_multiplier": 1, "model_output_type": "v"})");
  for (const auto& [name, value] : given.items()) {
    if (!value.is_null()) fields[name] = value;
  }
  if (fields["stage_channels"].size() != 5 || fields["stage_depths"].size() != 5 ||
      fields["stage_kernels"].size() < 4 || fields["upsamples"].size() != 4) {
    fail("it must have five widths and depths, and four kernels and upsamples");
  }
  const auto size = [&](const char* name) { return size_from(fields[name], name); };
  const auto stage_at = [&](int stage, const Json& kernel) {
    return StageConfig{size_from(fields["stage_channels"].at(stage), "stage_channels"),
                       size_from(fields["stage_depths"].at(stage), "stage_depths", 0, kMostLayers),
                       extents_from(kernel, "kernels")};
  };
  Config config = {.latent_channels = size("in_channels"),
                   .pixel_channels = size("out_channels"),
                   .patch = size("patch_size"),
                   .head_size = size("head_dim"),
                   .diffusion = stage_at(kContextStages, fields["stage5_kernel"]),
                   .time_width = size("t_emb_dim"),
                   .steps = static_cast<int>(size_from(fields["default_num_inference_steps"],
                                                       "number of steps", 1, kMostLayers)),
                   .time_multiplier = fields["timestep_scale_multiplier"].get<double>(),
                   .predicts_x0 = fields["model_output_type"] == "x0"};
  if (!config.predicts_x0 && fields["model_output_type"] != "v") {
    fail("its model_output_type is {}, not v or x0",
         excerpt(dump_json(fields["model_output_type"])));
  }
  config.context_width = config.diffusion.width;
  if (fields.contains("stage5_channels")) config.diffusion.width = size("stage5_channels");
  for (int stage = 0; stage < kContextStages; ++stage) {
    config.stages.at(stage) = stage_at(stage, fields["stage_kernels"].at(stage));
    config.stages.at(stage).stride = extents_from(fields["upsamples"].at(stage).at(0), "upsamples");
  }
  check_geometry(config, fields["upsamples"]);
  return config;
}

[[noreturn]] void refuse_class(const std::string& name) {
  fail(
      "it has the convolutional decoder ({}), as checkpoints up to LTX-2.3 do; this one needs the "
      "diffusion decoder of LTX-2.5 or later",
      name.empty() ? "no class is named" : excerpt(name));
}

}  // namespace

Extents Config::smallest_latent() const {
  Extents smallest = {1, 1, 1};
  Extents scale = {1, 1, 1};
  for (int stage = 0; stage <= kContextStages; ++stage) {
    const StageConfig& own = stage < kContextStages ? stages.at(stage) : diffusion;
    for (int axis = 0; axis < 3; ++axis) {
      smallest.at(axis) =
          std::max(smallest.at(axis), ceil_div(own.kernel.at(axis), scale.at(axis)));
      scale.at(axis) *= own.stride.at(axis);
    }
  }
  return smallest;
}

Config read_lightricks_config(const Json& config) {
  if (!config.contains("vae")) fail("its config describes no video decoder");
  const Json& vae = config["vae"];
  const std::string name = vae.value("_class_name", "");
  if (name != "CausalDiffusionVAE") refuse_class(name);
  Json fields = vae.contains("decoder") && vae["decoder"].is_object() ? vae["decoder"] : vae;
  if (!fields.contains("in_channels")) fields["in_channels"] = vae.value("latent_channels", Json());
  if (!fields.contains("head_dim")) fields["head_dim"] = fields.value("na_head_dim", Json());
  fields["model_output_type"] = vae.value("model_output_type", Json());
  return read_fields(fields);
}

Config read_diffusers_config(const Json& given) {
  const std::string name = given.value("_class_name", "");
  if (name.starts_with("AutoencoderKL")) refuse_class(name);
  if (name != "LTX2VideoDiffusionDecoderModel")
    fail("it is a '{}', not the decoder", excerpt(name));
  // diffusers' defaults, where they are not Lightricks' or have no like name there.
  Json config = parse_json(R"({
    "latent_channels": 128, "decoder_stage_channels": [2048, 1024, 512, 512, 256],
    "decoder_upsample_strides": [[1, 2, 2], [2, 1, 1], [2, 2, 2], [2, 2, 2]],
    "decoder_upsample_channel_reductions": [2, 2, 1, 2], "decoder_stage5_kernel": [11, 11, 11],
    "decoder_timestep_scale_multiplier": 1000, "decoder_model_output_type": "x0",
    "decoder_num_inference_steps": 1})");
  config.update(given);
  Json fields;
  for (const auto& [key, value] : config.items()) {
    std::string_view plain = key;
    remove_prefix(plain, "decoder_");
    fields[std::string(plain)] = value;
  }
  fields["in_channels"] = config.at("latent_channels");
  fields["default_num_inference_steps"] = config.at("decoder_num_inference_steps");
  for (int stage = 0; stage < kContextStages; ++stage) {
    fields["upsamples"].push_back(
        Json::array({config.at("decoder_upsample_strides").at(stage),
                     config.at("decoder_upsample_channel_reductions").at(stage)}));
  }
  Config read = read_fields(fields);
  read.latent_scale = config.value("scaling_factor", 1.0);
  if (read.latent_scale == 0) fail("its scaling_factor is 0");
  return read;
}

}  // namespace headscope::decoding
