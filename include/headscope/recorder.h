#pragma once

#include <cstdint>
#include <filesystem>
#include <limits>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "headscope/guider.h"
#include "headscope/profile.h"
#include "headscope/run.h"

namespace headscope {

/// What to record, in the words that users type; docs/capture.md explains each.
struct CaptureOptions {
  std::string streams = "all";
  std::string blocks = "all";
  std::string heads = "all";
  std::string steps = "all";
  std::string passes = "cond";
  std::string keep_qk = {};
  std::string keep_qkv = {};
  std::string keep_streams = "all";
  std::string keep_steps = "all";
  std::optional<int64_t> sample = {};
  uint64_t seed = 0;
  std::map<std::string, Probes> probes = {};  ///< By the name of their stream.
  std::string maps = "mean";
  std::string memory_budget = "4GB";
  std::optional<std::string> disk_budget = {};          ///< Default: the free space.
  std::optional<std::filesystem::path> spill_dir = {};  ///< Default: the user's cache folder.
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

  [[nodiscard]] int all_heads() const { return model_heads.value_or(heads); }

  /// Where in the call these heads of the model are, leaving out those that it lacks.
  [[nodiscard]] std::vector<int> places_of(const std::vector<int>& numbers) const;
};

/// What a stage is expected to do.
struct StageOutline {
  int blocks = 0;
  std::vector<CallShape> calls;         ///< Of one forward.
  std::optional<int> steps = {};        ///< If a sampler says.
  std::vector<Pass> later_passes = {};  ///< Those of a step's other forwards, if known.
};

/// Neighbouring batch rows of a call that are to be recorded, and how.
struct Request {
  CallShape call;
  int64_t first_row = 0;
  std::vector<std::pair<Site, int>> rows;  ///< The site of each, and its number within its pass.
  ProfileOptions options;
  std::vector<int> qk_heads;  ///< Places in the call, as are the heads of the options.
  std::vector<int> v_heads;
};

/// One kept head: the slices of a call, cut down to a request's rows and that head.
using KeptHead = std::vector<AttentionInput>;

struct SteerPlan;

/// Builds a run from a host's attention calls. It decides what is recorded, labels it, and keeps
/// it within the budgets.
class Recorder {
 public:
  /// `streams` are those that the model has. `info` is a JSON object that describes it.
  Recorder(const CaptureOptions& options, const std::vector<Stream>& streams,
           std::string_view info);
  ~Recorder();
  Recorder(const Recorder&) = delete;
  Recorder& operator=(const Recorder&) = delete;

  /// Returns whether the forward starts a new stage.
  bool begin_forward(const Forward& forward);

  /// Checks the selectors, grid and budgets against a new stage, as early as the host can outline
  /// it. Returns a sentence with the expected size.
  std::string expect(const StageOutline& outline);

  /// Profiles one attention on the CPU and records it. `skipped` is a pass whose rows the model
  /// computes here but throws away.
  void record(Stream stream, int block, std::span<const AttentionInput> slices,
              std::optional<Pass> skipped = {}, const Execution& execution = {});

  /// The two halves of `record`, for a host that computes the profiles itself.
  [[nodiscard]] std::vector<Request> requests(const CallShape& call,
                                              std::optional<Pass> skipped = {});
  void add(const Request& request, const Profile& profile, const std::vector<KeptHead>& kept);

  /// In place of `add`, if the profile could not be made. The run will say what it lacks.
  void add_out_of_memory(const Request& request);

  /// What `requests` will give, without taking note of the call.
  [[nodiscard]] std::vector<Request> preview(const CallShape& call,
                                             std::optional<Pass> skipped = {}) const;

  /// Whether this forward's attention at a site is recorded, by this process or another.
  [[nodiscard]] bool wants(Stream stream, int block) const;

  /// For the guidance diagnosis: an attention that the host leaves out for the whole batch; what
  /// edits do to a call, before it is recorded; a forward's denoised [batch, ...]; and a known
  /// fault.
  void add_skip(Stream stream, int block);
  void add_edits(const CallShape& call, const SteerPlan& plan);
  void add_prediction(Modality modality, const Tensor& denoised);
  void add_guidance_note(const std::string& note);

  /// Warns of the attentions that should have been recorded in this forward and were not seen.
  void end_forward(const std::vector<std::pair<Stream, int>>& expected);

  /// Adds to the run's warnings, unless it is there already.
  void warn(const std::string& warning);

  /// Merges a JSON object into the run's description.
  void describe(std::string_view info);

  /// Marks the run complete. Throws if it has no records.
  void finish();

  /// Removes the files from which a killed capture is recovered. `finish` does so too.
  void close();

  /// The run so far. It is whole after every call, whatever was thrown.
  [[nodiscard]] const std::shared_ptr<Run>& run() const;

 private:
  struct State;

  void save_for_rescue();
  void check_grid(const StageOutline& outline);

  std::unique_ptr<State> state_;
};

/// The shape of a call that may have come as slices of its queries.
[[nodiscard]] CallShape shape_of(Stream stream, int block, std::span<const AttentionInput> slices);

}  // namespace headscope
