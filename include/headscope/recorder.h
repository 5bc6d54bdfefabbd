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

#include "headscope/forward.h"
#include "headscope/profile.h"
#include "headscope/run.h"
#include "headscope/steer_plan.h"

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
  std::map<std::string, Probes> probes = {};  ///< By the name of their stream, or "text".
  std::string maps = "mean";
  std::string memory_budget = "4GB";
  std::optional<std::string> disk_budget = {};          ///< Default: the free space.
  std::optional<std::filesystem::path> spill_dir = {};  ///< Default: the user's cache folder.
  std::string keep_output = {};  ///< For a host that sets `Request::outputs`.
};

/// How a request measures the attention on the segments of its keys. Only a host that adds profiles
/// without their maps has to read it.
struct SegmentRequest {
  static constexpr int64_t kFields = 3;

  std::vector<std::string> names;
  std::optional<std::string> all_extra;  ///< A lone segment's share is `extra`, and needs no probe.
  std::vector<std::string> probed;       ///< These have probes in the options, in this order,
  int64_t first_probe = 0;               ///< from this place on.
  std::pair<int64_t, int64_t> queries;   ///< The first that counts, and the one after the last.

  /// Such a host sets this, to fp32 [probed, rows, heads, kFields]. Of a probe's values at those
  /// queries, NaN left out, the fields are the mean, the sum of the squared steps between
  /// neighbours, and the count. The last two matter only in a sampled profile.
  std::optional<Tensor> summaries;
};

/// Neighbouring batch rows of a call that are to be recorded, and how.
struct Request {
  CallShape call;
  int64_t first_row = 0;
  std::vector<std::pair<Site, int>> rows;  ///< The site of each, and its number within its pass.
  ProfileOptions options;
  std::vector<int> qk_heads;  ///< Places in the call, as are the heads of the options.
  std::vector<int> v_heads;
  bool needs_maps = true;      ///< Or else the profile may lack them.
  bool averages_maps = false;  ///< If so, they may come later, through `Recorder::add_means`.
  SegmentRequest segments = {};
  std::map<std::string, Tensor> columns = {};  ///< Of `Recorder::add_column`, for the whole call.
  std::shared_ptr<const Stage> layouts = {};   ///< What its records get.

  std::vector<int> output_heads = {};  ///< Places in the call of those whose output is kept.

  /// A host that has the call's output sets these: fp32 [rows, the call's heads], the Euclidean
  /// norm of all of each head's output; and [rows, output_heads, queries, dim].
  std::optional<Tensor> output_norms = {};
  std::optional<Tensor> outputs = {};
};

/// One kept head: the slices of a call, cut down to a request's rows and that head.
using KeptHead = std::vector<AttentionInput>;

/// Builds a run from a host's attention calls. It decides what is recorded, labels it, and keeps
/// it within the budgets.
class Recorder {
 public:
  /// `streams` are those that the model has. `info` is a JSON object that describes it.
  Recorder(const CaptureOptions& options, const std::vector<Stream>& streams, std::string_view info,
           const BlockLists& block_lists = {});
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

  /// Records a number of the caller's for each row and head of a call: fp32 [batch, heads]. It must
  /// come before the call's `record` or `requests`, whose records then hold it as a column.
  /// Giving a name again for one call replaces its values.
  void add_column(const CallShape& call, const std::string& name, const Tensor& values);

  /// Probes a routed phrase from now on, under its name and `kRoutedSuffix`. A second probe, with
  /// `kUnroutedSuffix`, is for the host to fill from a profile of the call without its routes.
  void add_phrase(const std::string& name, const IndexList& tokens);

  /// For a host that adds a request later in the forward: keeps further requests off its sites.
  void reserve(const Request& request);

  /// A host may add profiles without maps and average those itself, as on a GPU. `maps` are their
  /// mean over `steps` requests that differ only in their step.
  void add_means(const Request& request, const Profile& maps, int steps);

  /// Whether such means should come at the end of this forward: no later step of the stage is
  /// captured, or the run no longer fits its memory, and must be recoverable.
  [[nodiscard]] bool wants_means() const;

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

  /// As `add_prediction`, with no copy: the tensor is fp32, and is not changed afterwards.
  void keep_prediction(Modality modality, const Tensor& denoised);

  /// An attention of this forward that was not seen because of `cause`, such as another's patch.
  void add_hidden(Stream stream, int block, const std::string& cause);

  /// Warns of the attentions that should have been recorded in this forward and were not seen.
  void end_forward(const std::vector<std::pair<Stream, int>>& expected);

  /// Adds to the run's warnings, unless it is there already.
  void warn(const std::string& warning);

  /// Merges a JSON object into the run's description.
  void describe(std::string_view info);

  /// Marks the run complete, and warns of the steps that a cache skipped. Throws if it has no
  /// records.
  void finish();

  /// Removes the files from which a killed capture is recovered. `finish` does so too.
  void close();

  /// Whether it has spilled, without a disk budget, which leaves no room for recovery files.
  [[nodiscard]] bool is_recoverable() const;

  /// For a capture that is recoverable and will not be saved: brings its recovery files up to date,
  /// and lets them outlive the recorder, unless `close` is called afterwards. Once they have been
  /// removed, it writes the whole run in their place. Throws FileError if the disk is full.
  void keep_recovery_files();

  /// The one of them that `load_run` opens, if there are any.
  [[nodiscard]] std::optional<std::filesystem::path> recovery_file() const;

  /// A sentence on the recovery files that other captures have left in the spill folder, or
  /// nothing. It is given once, here or by `expect`.
  [[nodiscard]] std::string take_leftovers();

  /// The run so far. It is whole after every call, whatever was thrown.
  [[nodiscard]] const std::shared_ptr<Run>& run() const;

 private:
  struct State;

  void save_checkpoint();
  [[nodiscard]] Run run_with_gaps() const;

  std::unique_ptr<State> state_;
};

}  // namespace headscope
