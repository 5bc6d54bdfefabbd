#pragma once

#include <memory>
#include <optional>
#include <string>

#include "headscope/analysis.h"

namespace headscope {

/// For reading many heads of a run. The functions of the same names in analysis.h go through all
/// its records at each call; these take the same time however large the run is.
class RunIndex {
 public:
  /// The run must outlive it. Make a new one if the run's records change.
  explicit RunIndex(const Run& run);

  [[nodiscard]] std::optional<std::string> note_defaults(const HeadQuery& query) const;

  /// A sentence that says where the head is NaN, if it is at any of the query's steps.
  [[nodiscard]] std::optional<std::string> note_nan(const HeadQuery& query) const;

  [[nodiscard]] Tensor key_map(const HeadQuery& query) const;
  [[nodiscard]] Tensor query_map(const HeadQuery& query) const;
  [[nodiscard]] Tensor probe_map(const std::string& name, const HeadQuery& query) const;
  [[nodiscard]] KeptTensors kept_tensors(const HeadQuery& query) const;
  [[nodiscard]] Tensor kept_output(const HeadQuery& query) const;  ///< fp32 [queries, dim]
  [[nodiscard]] Tensor attention_map(const HeadQuery& query, const MapPart& part = {},
                                     const Execution& execution = {}) const;

 private:
  struct State;
  std::shared_ptr<const State> state_;
};

}  // namespace headscope
