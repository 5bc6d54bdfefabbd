// Latents from files, and videos to them.
#include <cmath>
#include <random>

#include "core/fail.h"
#include "core/numbers.h"
#include "core/paths.h"
#include "headscope/decoder.h"
#include "images/encode.h"
#include "store/platform.h"
#include "store/safetensors.h"

namespace headscope {
namespace {

namespace fs = std::filesystem;

using DecodeInto = std::function<void(const FrameSink&)>;

constexpr const char* kDecodedMark = "headscope_decoded";
const std::vector<std::string_view> kVideoSuffixes = {".mp4",  ".mov", ".mkv",
                                                      ".webm", ".avi", ".gif"};

void write_png(const Tensor& frame, const fs::path& path) {
  Pixels pixels(static_cast<int>(frame.shape()[2]), static_cast<int>(frame.shape()[1]));
  const std::span<const float> values = frame.values<const float>();
  const size_t count = pixels.colours.size();
  const auto level = [&](size_t index) {
    return static_cast<uint8_t>(std::fmin(std::fmax(values[index] * 127.5F + 128, 0), 255));
  };
  for (size_t i = 0; i < count; ++i) {
    pixels.colours[i] = {level(i), level(count + i), level(2 * count + i)};
  }
  AtomicFile file(path);
  file.write(encode_png(pixels));
  file.commit();
}

void write_frames(const fs::path& folder, const DecodeInto& decode) {
  std::error_code error;
  if (fs::exists(folder) && !(fs::is_directory(folder) && fs::is_empty(folder))) {
    fail("{} exists and is no empty folder; name a new one for the frames", in_quotes(folder));
  }
  if (fs::create_directories(folder, error); error) {
    fail<FileError>("cannot make the folder {}: {}", in_quotes(folder), error.message());
  }
  try {
    decode([&](int64_t, int64_t frame, const Tensor& pixels) {
      write_png(pixels, folder / fmt::format("{:05}.png", frame));
    });
  } catch (...) {
    fs::remove(folder, error);  // Only if it is still empty.
    throw;
  }
}

/// By way of PNG frames, so that a long decode is not lost if ffmpeg then fails.
void write_video(const fs::path& path, double frame_rate, const DecodeInto& decode) {
  check_output_path(path);
  if (!(frame_rate > 0 && frame_rate <= 1000)) fail("frame_rate={} is out of range", frame_rate);
  const std::vector<std::string> quiet = {"ffmpeg", "-nostdin", "-loglevel", "error"};
  const auto ffmpeg = [&](const std::vector<std::string>& arguments) {
    std::vector<std::string> line = quiet;
    line.insert(line.end(), arguments.begin(), arguments.end());
    return platform::run_program(line);
  };
  if (!ffmpeg({"-f", "lavfi", "-i", "nullsrc=d=0.04", "-f", "null", "-"})) {
    fail("writing {} needs ffmpeg on the PATH; install it, or name a folder for PNG frames",
         in_quotes(path));
  }
  const fs::path target = fs::weakly_canonical(fs::absolute(path));
  fs::path folder = target;
  folder += fmt::format(".frames-{:04x}", std::random_device()() & 0xFFFF);
  write_frames(folder, decode);

  std::string pattern = utf8(folder);
  replace_all(pattern, "%", "%%");
  const std::string suffix = extension_of(path);
  const fs::path encoded = folder / ("video" + suffix);
  std::vector<std::string> arguments = {"-framerate", fmt::format("{}", frame_rate), "-i",
                                        pattern + "/%05d.png"};
  if (suffix != ".gif") arguments.insert(arguments.end(), {"-pix_fmt", "yuv420p"});
  if (suffix == ".avi") {
    arguments.insert(arguments.end(), {"-q:v", "1"});  // Its usual codec ignores -crf.
  } else if (suffix != ".gif") {
    arguments.insert(arguments.end(), {"-crf", "16"});
  }
  arguments.push_back(utf8(encoded));
  if (!ffmpeg(arguments)) fail<FileError>("ffmpeg failed; the frames are in {}", in_quotes(folder));
  fs::rename(encoded, target);
  fs::remove_all(folder);
}

void write_tensor(const fs::path& path, const Shape& shape, const DecodeInto& decode) {
  check_output_path(path);
  if (fs::exists(path) && !fs::is_empty(path) &&
      !existing_metadata(path).value_or(Metadata()).contains(kDecodedMark)) {
    fail("{} holds other tensors, which would be lost; choose another name", in_quotes(path));
  }
  // Frames come with all their channels, and the file has each channel's frames together.
  const auto disk = std::make_shared<SpillFile>(fs::absolute(path).parent_path());
  TensorParts video = {"video", DType::kFloat32, shape, {}};
  video.parts.resize(shape[0] * shape[1] * shape[2]);
  decode([&](int64_t number, int64_t frame, const Tensor& pixels) {
    for (int64_t channel = 0; channel < shape[1]; ++channel) {
      video.parts[(number * shape[1] + channel) * shape[2] + frame] =
          std::make_shared<StoredTensor>(pixels[channel], disk);
    }
  });
  write_safetensors(path, {video}, {{kDecodedMark, "1"}});
}

}  // namespace

void Decoder::save(const TensorView& latent, const fs::path& path, double frame_rate,
                   const DecodeOptions& options, const Execution& execution) const {
  const Shape shape = plan(latent, options, execution).video_shape;
  const DecodeInto run = [&](const FrameSink& sink) { decode(latent, sink, options, execution); };
  const std::string suffix = fs::is_directory(path) ? "" : extension_of(path);
  if (suffix == ".safetensors") return write_tensor(path, shape, run);
  if (!suffix.empty() && !contains(kVideoSuffixes, suffix)) {
    fail(
        "{} is of no kind that can be written; name a .safetensors, {} file, or a folder, which "
        "must exist already if its name has a dot",
        in_quotes(path), fmt::join(kVideoSuffixes, ", "));
  }
  if (shape[0] != 1 || shape[1] != 3) {
    fail("pictures need one video of three channels, not {}; write a .safetensors file",
         format_shape(shape));
  }
  if (suffix.empty()) return write_frames(path, run);
  write_video(path, frame_rate, run);
}

Tensor load_latent(const fs::path& path) {
  const SafetensorsFile file(path);
  for (const char* name : {"latent_tensor", "latent", "latents"}) {
    if (file.contains(name)) return file.read(name);
  }
  const std::vector<std::string> names = file.names();
  if (names.size() != 1) {
    fail<FileError>("{} has {} tensors, and none is called latent or latent_tensor",
                    in_quotes(path), names.size());
  }
  return file.read(names.front());
}

Tensor load_noise(const fs::path& path) {
  const SafetensorsFile file(path);
  if (!file.contains("noise")) fail("{} has no tensor called noise", in_quotes(path));
  return file.read("noise");
}

}  // namespace headscope
