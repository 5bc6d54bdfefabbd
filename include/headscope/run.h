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

#include "headscope/execution.h"
#include "headscope/layout.h"
#include "headscope/site.h"
#include "headscope/stored_tensor.h"

namespace headscope {

inline constexpr int kRunFormatVersion = 1;

/// One sampler call. A model other than LTX-2 has its grid, if one was given, under `video`.
struct Stage {
  std::optional<TokenLayout> video = {};
  std::optional<TokenLayout> audio = {};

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

  /// The streams that have records, in their usual order.
  [[nodiscard]] std::vector<Stream> streams() const;

  /// Of all its arrays, wherever they are held.
  [[nodiscard]] int64_t byte_size() const;
};

/// Throws UsageError if saving there would replace tensors that are not a run, such as weights.
void check_run_output(const std::filesystem::path& path);

/// Writes to a temporary name, flushes and renames, so an existing file is replaced whole or not
/// at all.
void save_run(const Run& run, const std::filesystem::path& path, const Progress& progress = {});

/// Maps the file into memory; arrays are read when they are used.
[[nodiscard]] Run load_run(const std::filesystem::path& path);

}  // namespace headscope
