#pragma once

#include <vector>

#include "capture/probe_choice.h"
#include "headscope/recorder.h"

namespace headscope {

enum class MapMode { kMean, kSteps, kNone };

/// The heads of one call that a capture takes.
struct HeadChoice {
  std::vector<int> profiled;
  std::vector<int> qk;
  std::vector<int> v;
  std::vector<int> output;
};

/// The parsed options that say which attentions are recorded, and how much of each.
struct Filter {
  Filter(const CaptureOptions& options, const std::vector<Stream>& available,
         const BlockLists& lists);

  [[nodiscard]] bool wants(Stream stream, int block) const;

  /// With the kept heads as at a step that keeps them.
  [[nodiscard]] HeadChoice choose_heads(const CallShape& call) const;

  /// Throws UsageError for a selector that names what the model does not have.
  void check(const StageOutline& outline) const;

  std::vector<Stream> streams;
  IndexList blocks;
  IndexList heads;
  IndexList steps;
  std::vector<Pass> passes;
  Targets keep_qk;
  Targets keep_qkv;
  Targets keep_output;
  std::vector<Stream> keep_streams;
  IndexList keep_steps;
  ProbeChoice probes;
  MapMode maps;
  std::optional<int64_t> sample;
  uint64_t seed;
};

}  // namespace headscope
