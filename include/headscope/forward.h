#pragma once

#include <array>
#include <cstdint>
#include <limits>
#include <optional>
#include <span>
#include <vector>

#include "headscope/attention.h"
#include "headscope/guider.h"
#include "headscope/run.h"
#include "headscope/selectors.h"

/// What a host tells of its model's calls, to a Recorder and to a Steering alike.
namespace headscope {

/// The segments of some calls that differ from their forward's: those of a refiner, say, or of a
/// row with a shorter prompt. A self-attention lies on the grid if its keys have that segment.
struct CallSegments {
  Stream stream = Stream::kSelf;
  IndexList blocks = {};
  IndexList rows = {};  ///< Of the forward's batch.
  StreamSegments segments = {};
};

/// When each token of the audio sounds, in ticks of a clock. The default is LTX-2's.
struct AudioTiming {
  double ticks_per_second = 100;
  int64_t first_ticks = 1;  ///< In the first token.
  int64_t later_ticks = 4;  ///< In each later one.
  int64_t channels = 1;     ///< Each has all its tokens before the next one's.

  bool operator==(const AudioTiming&) const = default;
};

/// What a host knows about a forward call of its model. The recorder works out the rest.
struct Forward {
  Stage layouts = {};
  Shape input_shape = {};  ///< For a model without a grid: a change starts a new stage.

  /// The batch is this many equal parts, each of one pass.
  std::vector<Pass> passes = {Pass::kCond};

  /// If a pass's rows are spread over several forwards: each part's number within its pass.
  std::vector<int> rows = {};

  std::array<std::optional<Guider>, 2> guiders = {};  ///< By modality, if known.

  std::optional<int64_t> sampler_call = {};  ///< Any number that differs between sampler calls.
  std::optional<int> stage = {};
  std::optional<int> step = {};
  std::optional<double> timestep = {};
  double sigma = std::numeric_limits<double>::quiet_NaN();

  std::optional<ContextWindow> window = {};  ///< If the video's layout is only a part of the clip.

  /// Any number that is shared by the passes of a step that denoise the same latents. Default:
  /// those with the same evaluation.
  std::optional<int64_t> latents_id = {};

  /// For a pass that is added beside the guiders: what multiplies cond less it. NaN if unknown.
  std::optional<double> weight = {};

  /// Whether STG edits leave this perturbed pass alone, since they have a pass of their own.
  bool keeps_stg = false;

  std::vector<CallSegments> call_segments = {};  ///< The first that has a call's row applies.

  /// Whether the host worked the layouts out. If they do not fit, that is then only a warning.
  bool layouts_are_inferred = false;

  std::optional<int> steps = {};  ///< Of the whole sampler call, if known.

  std::optional<double> fps = {};  ///< Of the video that is made.

  /// Of the audio streams, or of a joint sequence's last segment "audio". Without it, that segment
  /// has no time.
  std::optional<AudioTiming> audio_timing = {};
};

/// The place and size of an attention call.
struct CallShape {
  Stream stream = Stream::kSelf;
  int block = 0;
  int64_t batch = 0;
  int heads = 0;
  int64_t queries = 0;
  int64_t keys = 0;
  int64_t head_size = 0;
  int64_t value_size = 0;
  DType dtype = DType::kFloat32;

  /// Under sequence parallelism a call has only some heads: `heads` of them from `first_head` on.
  int first_head = 0;
  std::optional<int> model_heads = {};

  /// Likewise it may have only some rows of the forward's batch: `batch` from `first_row` on.
  int64_t first_row = 0;
  std::optional<int64_t> forward_batch = {};

  bool is_nag = false;  ///< Whether it repeats those rows' queries on NAG's negative prompt.

  [[nodiscard]] int all_heads() const { return model_heads.value_or(heads); }
  [[nodiscard]] int64_t all_rows() const { return forward_batch.value_or(batch); }

  /// Where in the call these heads of the model are, leaving out those that it lacks.
  [[nodiscard]] std::vector<int> places_of(const std::vector<int>& numbers) const;
  [[nodiscard]] std::vector<int> numbers_of(std::vector<int> places) const;
};

/// What a stage is expected to do.
struct StageOutline {
  int blocks = 0;
  std::vector<CallShape> calls;         ///< Of one forward.
  std::optional<int> steps = {};        ///< If a sampler says.
  std::vector<Pass> later_passes = {};  ///< Those of a step's other forwards, if known.
};

/// The shape of a call that may have come as slices of its queries.
[[nodiscard]] CallShape shape_of(Stream stream, int block, std::span<const AttentionInput> slices);

}  // namespace headscope
