#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "headscope/site.h"
#include "headscope/sweep.h"

/// Estimates what switching each head off would change, from the gradient of a gate on its output.
/// The host runs the model and its backward passes; this keeps the book. See docs/attribution.md.
namespace headscope {

/// Random signs in an output's shape. The gradient of their product with the output is about as
/// large as the root mean square change in a sweep's score of that name.
[[nodiscard]] Tensor probe_for(const Tensor& output, std::string_view score, uint64_t seed,
                               const std::optional<TokenLayout>& grid = {},
                               const Zone* zone = nullptr, std::string_view axes = {});

/// Of the gates of one attention call.
struct GateGradients {
  Stream stream = Stream::kSelf;
  int block = 0;
  int first_head = 0;
  int step = 0;
  int output = 0;  ///< Which was scored: a generation's only one, or each forward's prediction.
  Tensor values;   ///< fp32 [probes, heads]
};

struct AttributionOptions {
  std::string targets = "all";
  std::vector<int64_t> seeds = {0, 1, 2};
  bool is_signed = false;  ///< For a score of the user's, whose gradient is the only probe.

  /// As for a sweep.
  std::string setting = {};
  std::optional<std::filesystem::path> journal = {};
  int process = 0;
  BlockLists block_lists = {};
};

struct AttributionResult {
  struct Row {
    Stream stream = Stream::kSelf;
    int block = 0;
    int head = 0;
    SweepResult::Effect effect = {};
    std::vector<double> by_step = {};  ///< NaN where the head did not run.
  };

  std::vector<Row> rows;  ///< The largest effect first, whatever its sign.
  std::vector<int> steps;
  bool is_signed = false;
  Remarks remarks;

  [[nodiscard]] std::vector<Stream> streams() const;

  /// It has the column `stream` if there are several.
  [[nodiscard]] Table table() const;

  /// Of one stream, by default the first, and with the effects of one step or of all.
  [[nodiscard]] AttributionResult part(const std::optional<std::string>& stream,
                                       std::optional<int> step = {}) const;
};

class Attribution {
 public:
  /// Reads the journal, if there is one.
  explicit Attribution(AttributionOptions options);
  ~Attribution();
  Attribution(const Attribution&) = delete;
  Attribution& operator=(const Attribution&) = delete;

  /// The seeds that are still to be run.
  [[nodiscard]] std::vector<int64_t> pending() const;

  /// A finished seed to run again first, which shows whether the journal is of this very job.
  [[nodiscard]] std::optional<int64_t> seed_to_confirm() const;

  /// It is in the journal when this returns. Throws if that has other effects for the seed.
  void add(int64_t seed, const std::vector<GateGradients>& gradients);

  /// As for a sweep.
  [[nodiscard]] std::string share() const;
  void adopt(std::string_view shared);
  void tidy() const;

  [[nodiscard]] AttributionResult result() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// Gives the rows of a sweep of single heads their estimates, and says how well the two agree.
void add_estimates(const AttributionResult& estimates, SweepResult& result);

}  // namespace headscope
