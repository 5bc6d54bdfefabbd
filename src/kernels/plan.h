#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "headscope/profile.h"

namespace headscope {

struct ProbeKeys {
  std::string name;
  std::vector<int> keys;
};

/// All of a plan that its results depend on, and so all that is kept while a device works.
struct ProfileShape {
  int64_t batch = 0;
  int64_t keys = 0;
  int64_t queries = 0;  ///< Queries given, over all slices.
  int64_t row_count = 0;
  std::vector<int> heads;
  bool sampled = false;
  std::optional<TokenLayout> layout;  ///< Set only if the positional metrics apply.
  std::vector<ProbeKeys> probes;
  int64_t skipped_queries = 0;  ///< Those that do not count, so that no sample stands for them.

  /// Whether its rows must be listed, as they need not be all the queries.
  [[nodiscard]] bool lists_rows() const { return sampled || skipped_queries > 0; }
};

/// A profile's options, checked and resolved against its input. Every engine works from this.
struct ProfilePlan : ProfileShape {
  int64_t first_query = 0;  ///< Position of the first query given, in the whole sequence.
  std::vector<int> rows;    ///< Positions of the queries to compute, ascending.
};

/// Checks the slices of one attention, each and together, and returns their number of queries.
[[nodiscard]] int64_t count_queries(std::span<const AttentionInput> slices);

/// Reads only shapes and dtypes, so the slices need not point at memory.
[[nodiscard]] ProfilePlan make_plan(std::span<const AttentionInput> slices,
                                    const ProfileOptions& options);

/// Of a plan's rows, the first among `count` positions from `first` on, and the one after the last.
[[nodiscard]] std::pair<int, int> rows_between(const ProfilePlan& plan, int64_t first,
                                               int64_t count);

/// The part of a plan's rows that lies in one slice.
struct SliceRows {
  int64_t first_row = 0;     ///< Index into the plan's rows.
  std::vector<int> queries;  ///< Counted from the start of the slice.
};

[[nodiscard]] SliceRows rows_in_slice(const ProfilePlan& plan, const AttentionInput& slice);

void check_sample(const std::optional<int64_t>& sample);

/// A profile without maps, whose metrics are all NaN.
[[nodiscard]] Profile blank_metrics(const ProfileShape& plan);

/// A profile of the plan's size that holds only NaN.
[[nodiscard]] Profile blank_profile(const ProfilePlan& plan);

}  // namespace headscope
