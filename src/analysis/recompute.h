#pragma once

#include <span>
#include <vector>

#include "analysis/head_set.h"

/// What comes from the q and k that a capture kept, or from an imported full-size map.
namespace headscope {

/// Narrows to the heads whose attention can be recomputed. False, with no change, if none can.
[[nodiscard]] bool narrow_to_kept(HeadSet& set);

/// As `narrow_to_kept`, with a UsageError that lists what is kept if none of these is.
void require_kept(HeadSet& set);

/// Calls `use` with each query and its weights, holding only some rows at a time.
void for_each_row(const Record& record, int head, std::span<const int> queries,
                  const Execution& execution,
                  const std::function<void(int query, std::span<const float> row)>& use);

/// [keys]: the mean attention of some queries, leaving out dead ones.
[[nodiscard]] Tensor mean_row(const Head& head, std::span<const int> queries,
                              const Execution& execution);

/// Likewise [tokens], of the prompt within a joint sequence. Past a record's prompt it is 0.
[[nodiscard]] Tensor mean_row_on_text(const Head& head, std::span<const int> queries,
                                      int64_t tokens, const Execution& execution);

using KeySets = std::vector<std::vector<int>>;

/// [sets, queries]: each query's attention on each set of keys; NaN for a dead query or padding.
[[nodiscard]] Tensor mass_on_keys(const Head& head,
                                  const std::function<KeySets(const Record&)>& sets_of,
                                  const Execution& execution);

/// For one of `count` jobs in a row: reports its progress as a part of the whole.
[[nodiscard]] Execution part_of(const Execution& execution, int64_t index, int64_t count);

/// The key map or the query map, if all the head's records are kept.
[[nodiscard]] std::optional<Tensor> recomputed_map(const Head& head, std::string_view name);

/// Of one query's weights; NaN if it is dead.
[[nodiscard]] float focus_of(std::span<const float> row);

/// `kept_tensors`, `kept_output` and `attention_map`, for a set of one head.
[[nodiscard]] Tensor kept_output_of(HeadSet set);
[[nodiscard]] KeptTensors kept_tensors_of(HeadSet set);
[[nodiscard]] Tensor attention_map_of(HeadSet set, const MapPart& part, const Execution& execution);

}  // namespace headscope
