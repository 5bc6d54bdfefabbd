#pragma once

#include <array>
#include <compare>
#include <string>
#include <string_view>
#include <vector>

namespace headscope {

/// Which attention of a block. LTX-2 has the first six; other models have `self` and `cross`, and
/// any that `stream_named` adds. Run files store these numbers, so they must not change.
enum class Stream {
  kVideoSelf,
  kVideoText,
  kAudioSelf,
  kAudioText,
  kAudioToVideo,
  kVideoToAudio,
  kSelf,
  kCross
};

inline constexpr std::array<std::string_view, 8> kStreamNames = {
    "video_self",     "video_text",     "audio_self", "audio_text",
    "audio_to_video", "video_to_audio", "self",       "cross"};

/// Which guidance pass a batch row belongs to. Run files store these numbers too.
enum class Pass {
  kCond,
  kUncond,
  kPerturbed,
  kIsolated,
  kNoReference,  ///< The positive prompt without its reference audio, for identity guidance.
  kNag,          ///< Not a forward: NAG's call on its negative prompt, inside a text attention.
  kOther         ///< A further pass of a kind that is not known.
};

inline constexpr std::array<std::string_view, 7> kPassNames = {
    "cond", "uncond", "perturbed", "isolated", "no_reference", "nag", "other"};

enum class Modality { kVideo, kAudio };

inline constexpr std::array<std::string_view, 2> kModalityNames = {"video", "audio"};

/// A built-in stream, or else a further cross-attention, such as "cross_image". The value of that
/// holds only within the process; files store its name. Throws UsageError for a malformed name.
[[nodiscard]] Stream stream_named(std::string_view name);

[[nodiscard]] std::string_view name_of(Stream stream);
[[nodiscard]] std::string_view name_of(Pass pass);
[[nodiscard]] bool is_self_attention(Stream stream);
[[nodiscard]] bool is_video_self_attention(Stream stream);  ///< The alias `sa`, in any model.
[[nodiscard]] bool is_cross_modal(Stream stream);
[[nodiscard]] bool has_audio_queries(Stream stream);

/// Reads one name or alias (`sa`, `ca`), which must be among `available`.
[[nodiscard]] Stream parse_stream(std::string_view name, const std::vector<Stream>& available);

/// Reads "all" or names split by commas.
[[nodiscard]] std::vector<Stream> parse_streams(std::string_view text,
                                                const std::vector<Stream>& available);

[[nodiscard]] Pass parse_pass(std::string_view name);
[[nodiscard]] std::vector<Pass> parse_passes(std::string_view text);

/// Where in a generation an attention ran. All numbers are the model's own and count from 0.
struct Site {
  int stage = 0;       ///< The sampler call.
  int step = 0;        ///< The sampler's step.
  int evaluation = 0;  ///< Above 0 when a step evaluates the same pass again.
  Pass pass = Pass::kCond;
  Stream stream = Stream::kSelf;
  int block = 0;

  [[nodiscard]] std::string describe() const;

  // NOLINTNEXTLINE(modernize-use-nullptr): clang-tidy 14 misreads defaulted comparisons.
  auto operator<=>(const Site&) const = default;
};

}  // namespace headscope
