#include <iostream>

#include "cli/arguments.h"
#include "cli/commands.h"
#include "cli/progress_bar.h"
#include "core/fail.h"
#include "core/paths.h"
#include "headscope/decoder.h"

namespace headscope::cli {
namespace {

struct DecodeArguments {
  std::string weights;
  std::string latent;
  std::string output;
  std::optional<std::string> noise;
  DecodeOptions options;
  double frame_rate = 24;
  int threads = 0;
  bool quiet = false;
  bool plans_only = false;
};

void perform_decode(const DecodeArguments& arguments) {
  if (arguments.output.empty() && !arguments.plans_only) fail("give --output, or --plan");
  const Decoder decoder = Decoder::load(path_from_utf8(arguments.weights));
  const Tensor latent = load_latent(path_from_utf8(arguments.latent));
  DecodeOptions options = arguments.options;
  Tensor noise;
  if (arguments.noise) {
    noise = load_noise(path_from_utf8(*arguments.noise));
    options.noise = noise.view();
  }
  const std::string plan = decoder.plan(latent.view(), options, {arguments.threads}).describe();
  if (arguments.plans_only) {
    std::cout << plan << '\n';
    return;
  }
  if (!arguments.quiet) print_notes({plan});
  try {
    decoder.save(latent.view(), path_from_utf8(arguments.output), arguments.frame_rate, options,
                 ProgressBar("decoding", arguments.quiet).execution(arguments.threads));
  } catch (const Interrupted&) {
    throw Interrupted("any finished PNG frames are in a folder named after " + arguments.output);
  }
  if (!arguments.quiet) std::cerr << "wrote " << arguments.output << '\n';
}

}  // namespace

void add_decode_command(const Command& program) {
  const auto [command, arguments] = program.subcommand<DecodeArguments>(
      "decode", "Decode a latent with LTX's diffusion video decoder",
      "headscope decode ltx-2.5.safetensors fox.latent -o fox.mp4", perform_decode);
  DecodeOptions& options = arguments->options;
  command.required("WEIGHTS", &arguments->weights, "", "A checkpoint, or a diffusers folder");
  command.required("LATENT", &arguments->latent, "", "From ComfyUI's Save Latent, or safetensors");
  command.option("-o,--output", &arguments->output, "OUT",
                 "A video (needs ffmpeg), a .safetensors file, or a folder for PNG frames");
  command.option("--seed", &options.seed, "N", "Of the starting noise (default: 0)");
  command.option("--noise", &arguments->noise, "FILE", "Start from this file's tensor 'noise'");
  command.option("--steps", &options.steps, "N", "Default: the checkpoint's");
  command.option("--memory-budget", &options.memory_budget, "SIZE", "Default: 8GB");
  command.option("--frame-rate", &arguments->frame_rate, "X", "Of a video (default: 24)");
  command.option("--threads", &arguments->threads, "N", "Default: all cores");
  command.flag("--plan", arguments->plans_only, "Only tell the work and the memory");
  command.flag("-q,--quiet", arguments->quiet, "Show no progress");
}

}  // namespace headscope::cli
