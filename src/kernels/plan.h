#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "headscope/profile.h"

namespace headscope {

struct ProbeKeys {
  std::string name;
  std::vector<int> keys;
};

/// A profile's options, checked and resolved against its input. Every engine works from this.
struct ProfilePlan {
  int64_t batch = 0;
  int64_t keys = 0;
  int64_t first_query = 0;  ///< Position of the first query given, in the whole sequence.
  int64_t queries = 0;      ///< Queries given, over all slices.
  std::vector<int> heads;
  std::vector<int> rows;  ///< Positions of the queries to compute, ascending.
  bool sampled = false;
  std::optional<TokenLayout> layout;  ///< Set only if the positional metrics apply.
  std::vector<ProbeKeys> probes;
};

/// Checks the slices of one attention, each and together, and returns their number of queries.
[[nodiscard]] int64_t count_queries(std::span<const AttentionInput> slices);

/// Reads only shapes and dtypes, so the slices need not point at memory.
[[nodiscard]] ProfilePlan make_plan(std::span<const AttentionInput> slices,
                                    const ProfileOptions& options);

/// The part of a plan's rows that lies in one slice.
struct SliceRows {
  int64_t first_row = 0;     ///< Index into the plan's rows.
  std::vector<int> queries;  ///< Counted from the start of the slice.
};

[[nodiscard]] SliceRows rows_in_slice(const ProfilePlan& plan, const AttentionInput& slice);

void check_sample(const std::optional<int64_t>& sample);

/// A profile of the plan's size that holds only NaN.
[[nodiscard]] Profile blank_profile(const ProfilePlan& plan);

}  // namespace headscope
