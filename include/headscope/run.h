#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <limits>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "headscope/block_lists.h"
#include "headscope/context_window.h"
#include "headscope/execution.h"
#include "headscope/layout.h"
#include "headscope/segments.h"
#include "headscope/site.h"
#include "headscope/stored_tensor.h"

namespace headscope {

inline constexpr int kRunFormatVersion = 1;

/// They end the names of the probes of a routed phrase's attention, with and without its routes.
inline constexpr std::string_view kRoutedSuffix = " (routed)";
inline constexpr std::string_view kUnroutedSuffix = " (unrouted)";

/// One sampler call, or one model's part of it. A model other than LTX-2 has its grid, if one was
/// given, under `video`.
struct Stage {
  std::optional<TokenLayout> video = {};
  std::optional<TokenLayout> audio = {};

  /// As the host or the user declared them. Those of a self-attention must agree with its grid.
  /// They may differ between passes, rows and blocks, so each record has its own; a run's stage
  /// has those of its last cond pass.
  std::map<Stream, StreamSegments> segments = {};

  std::string model = {};  ///< Which one ran, if several share a sampler call, such as two experts.

  bool operator==(const Stage&) const = default;
};

/// What was recorded of one batch row at one site.
struct Record {
  Site site;
  int row = 0;  ///< Counts within the pass.
  double sigma = std::numeric_limits<double>::quiet_NaN();
  int64_t queries = 0;
  int64_t keys = 0;
  double scale = 0;
  bool causal = false;
  int mean_steps = 0;  ///< How many steps, from this one on, the `mean.*` arrays average.

  std::vector<int> heads;     ///< Profiled.
  std::vector<int> qk_heads;  ///< With q and k kept.
  std::vector<int> v_heads;   ///< With v kept too.

  /// By the names of docs/run-format.md. Records may share an array, such as a mask.
  std::map<std::string, std::shared_ptr<StoredTensor>, std::less<>> arrays;

  /// How its own tokens lie, if segments were declared. See `Run::layouts_of`.
  std::shared_ptr<const Stage> layouts = {};

  /// Null if the record has no such array.
  [[nodiscard]] const StoredTensor* find(std::string_view name) const;
};

/// One pass of one evaluation of a step.
struct Moment {
  int stage = 0;
  int step = 0;
  int evaluation = 0;
  Pass pass = Pass::kCond;

  // NOLINTNEXTLINE(modernize-use-nullptr): clang-tidy 14 misreads defaulted comparisons.
  auto operator<=>(const Moment&) const = default;
};

/// What the model did in one pass, whatever the capture's filters.
struct PassTrace {
  static constexpr double kUnknown = std::numeric_limits<double>::quiet_NaN();

  double sigma = kUnknown;
  std::map<Stream, std::set<int>> ran = {};  ///< Blocks.

  /// The heads, by stream and block. None stands for the whole attention.
  std::map<std::pair<Stream, int>, std::set<int>> skipped = {};
  bool edited = false;

  /// For each modality: the norm of cond's denoised prediction less this pass's, over that of
  /// cond's, and what guidance multiplies that difference by.
  std::array<double, 2> differences = {kUnknown, kUnknown};
  std::array<double, 2> weights = {kUnknown, kUnknown};

  /// Blocks whose attention was hidden, so that it may have run or not.
  std::map<Stream, std::set<int>> not_seen = {};

  /// If the pass saw only a part of the clip. Each size of window is a stage, and
  /// `stage_in_call` counts those of one sampler call.
  std::optional<ContextWindow> window = {};
  int stage_in_call = 0;

  /// `skipped` the other way round: the blocks, by stream and heads.
  [[nodiscard]] std::map<std::pair<Stream, std::set<int>>, std::set<int>> blocks_by_skip() const;
};

/// All that a capture recorded.
struct Run {
  std::string info = "{}";  ///< A JSON object with the model, versions and settings.
  bool complete = true;     ///< False if the capture was interrupted.
  std::optional<int64_t> sample;
  std::vector<std::string> warnings;
  std::vector<Stage> stages;
  std::map<std::pair<Site, int>, Record> records;  ///< By site and row.
  std::map<Moment, PassTrace> traces;
  std::vector<std::string> guidance_notes;  ///< What the host is known to get wrong.
  BlockLists block_lists = {};

  /// The record's own, or else its stage's.
  [[nodiscard]] const Stage& layouts_of(const Record& record) const;

  /// The streams that have records, in their usual order.
  [[nodiscard]] std::vector<Stream> streams() const;

  /// The names of the per-head numbers that any record has beside the built-in metrics: the
  /// segments' `on_NAME`, and then those of `Recorder::add_column`, each in alphabetical order.
  [[nodiscard]] std::vector<std::string> columns() const;

  /// Of all its arrays, wherever they are held.
  [[nodiscard]] int64_t byte_size() const;
};

/// Throws UsageError if saving there would replace tensors that are not a run, such as weights.
void check_run_output(const std::filesystem::path& path);

/// Writes to a temporary name, flushes and renames, so an existing file is replaced whole or not
/// at all. A run that `load_run` would refuse is a UsageError.
void save_run(const Run& run, const std::filesystem::path& path, const Progress& progress = {});

/// Arrays are read when they are used, so the run keeps a file of over 1 MB open. If another
/// program then writes into that file, reading gives the old values or a FileError.
[[nodiscard]] Run load_run(const std::filesystem::path& path);

}  // namespace headscope
