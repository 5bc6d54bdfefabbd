#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "headscope/selection.h"
#include "headscope/selectors.h"
#include "headscope/table.h"
#include "headscope/zone.h"

/// Ranking heads by what an edit to them changes. The host runs the model; this says what to run,
/// and keeps the book. docs/sweeps.md has the meanings.
namespace headscope {

/// By name: overall, motion, inside, outside, and own for the user's.
using Scores = std::map<std::string, double>;

/// A letter for each axis of an fp32 output: batch, frames, channels, height and width, as in
/// "bcfhw", or n for the tokens of the model's grid. Empty if it has no such reading, or several.
[[nodiscard]] std::string find_output_axes(const Tensor& output,
                                           const std::optional<TokenLayout>& grid = {});

/// The mean absolute change between two fp32 outputs of one shape. The default for `axes` is what
/// `find_output_axes` tells, and a score that needs unknown axes is left out.
[[nodiscard]] Scores measure_change(const Tensor& plain, const Tensor& edited,
                                    const std::optional<TokenLayout>& grid = {},
                                    const Zone* zone = nullptr, std::string_view axes = {});

/// A few numbers from which the distance between two fp32 outputs can be estimated.
[[nodiscard]] std::vector<double> sketch_of(const Tensor& output);

using HeadGroup = std::vector<BlockHead>;

struct SweepOptions {
  std::string targets = "all";           ///< Each of these heads is tried alone,
  std::vector<std::string> groups = {};  ///< unless there are groups to try.
  std::vector<int64_t> seeds = {0, 1, 2};
  std::string score = "overall";  ///< Which one ranks.
  int controls = 1;               ///< Groups for each candidate.
  uint64_t control_seed = 0;

  /// Tries whole blocks first, and then only the heads of this many.
  std::optional<int> best_blocks = {};

  /// All else that decides a score, in words, such as the edit. A journal must agree with it.
  std::string setting = {};
  std::optional<std::filesystem::path> journal = {};
  int process = 0;  ///< Among those that share the work. Each writes a journal of its own.
  BlockLists block_lists = {};  ///< Text refiners are tried only if targets or groups name them.
};

struct Trial {
  std::string heads;  ///< As targets. None repeats the plain run, to measure its noise.
  int64_t seed = 0;
};

struct SweepResult {
  struct Effect {
    double mean = 0;
    double spread = 0;  ///< The standard deviation over seeds; NaN with one.
    std::vector<double> by_seed = {};
  };

  struct Row {
    HeadGroup heads;
    Effect effect;
    Scores means;
    std::vector<HeadGroup> controls = {};
    Effect control = {};                  ///< Of the mean of the control groups.
    std::optional<double> estimate = {};  ///< If an attribution chose the candidates.
  };

  std::string score;
  std::vector<Row> rows;    ///< Largest first.
  std::vector<Row> blocks;  ///< Of a search that tried blocks first.
  HeadGroup candidates;     ///< All heads that were asked for, tried or not.
  int64_t forwards = 0;
  int64_t exhaustive_forwards = 0;  ///< For whole generations with every candidate.
  Remarks remarks;
  std::optional<double> agreement = {};  ///< The rank correlation of estimates and scores.

  [[nodiscard]] Table table() const;
  [[nodiscard]] Table block_table() const;
};

class Sweep {
 public:
  /// Checks all that can be before the model runs, so that a slip costs no generation.
  static void check(const SweepOptions& options,
                    const std::optional<std::map<int, int>>& heads_of_block = {});

  /// `heads_of_block` counts the heads that the edit can reach. Reads the journal, if there is one.
  Sweep(SweepOptions options, std::map<int, int> heads_of_block);
  ~Sweep();
  Sweep(const Sweep&) = delete;
  Sweep& operator=(const Sweep&) = delete;

  /// What can be run now, seed by seed. Once those are added there may be more.
  [[nodiscard]] std::vector<Trial> pending() const;

  /// A finished trial to run again before any other. Only that shows whether the journal is of this
  /// very sweep, since prompts, source runs and functions have no place in the setting.
  [[nodiscard]] std::optional<Trial> trial_to_confirm() const;

  /// Throws if the scores are not those in the journal.
  void confirm(const Trial& trial, const Scores& scores);

  /// Takes note of an unedited generation. Throws if the journal knows another for this seed.
  void add_plain(int64_t seed, const std::vector<double>& sketch, int64_t forwards);

  /// It is in the journal, on disk, when this returns.
  void add(const Trial& trial, const Scores& scores, int64_t forwards);

  /// All that this process knows, for the others to adopt.
  [[nodiscard]] std::string share() const;
  void adopt(std::string_view shared);

  /// Removes the other processes' journals, once the first has adopted all they hold.
  void tidy() const;

  [[nodiscard]] SweepResult result() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace headscope
