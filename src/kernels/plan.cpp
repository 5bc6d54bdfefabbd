// Checks a profile's options, and resolves them into the heads, rows and probes to compute.
#include "kernels/plan.h"

#include <algorithm>
#include <random>

#include "core/fail.h"
#include "core/numbers.h"

namespace headscope {
namespace {

/// One query from each of `count` equal stretches of the sequence, so that every frame, and every
/// band of rows within it, gets its share. The generator's raw output is the same on all platforms.
std::vector<int> draw_queries(int64_t total, int64_t count, uint64_t seed) {
  std::mt19937_64 random(seed);
  const auto draw_below = [&](int64_t limit) { return static_cast<int64_t>(random() % limit); };
  const int64_t phase = draw_below(count);  // Decides which stretches are one token longer.
  std::vector<int> queries(count);
  for (int64_t i = 0; i < count; ++i) {
    const int64_t begin = (i * total + phase) / count;
    const int64_t end = ((i + 1) * total + phase) / count;
    queries[i] = static_cast<int>(begin + draw_below(end - begin));
  }
  return queries;
}

std::optional<TokenLayout> positional_layout(const AttentionInput& input,
                                             const TokenLayout& layout) {
  layout.validate();
  const bool self_attention = input.query_offset || input.queries() == input.keys();
  if (self_attention) {
    if (layout.tokens() == input.keys()) return layout;
    fail(
        "the grid {} has {} tokens, but the attention has {}; correct the grid or the extra tokens",
        layout.describe(), layout.tokens(), input.keys());
  }
  if (layout.tokens() != input.queries() && layout.tokens() != input.keys()) {
    fail(
        "the grid {} has {} tokens, but the attention has {} queries and {} keys; correct the "
        "grid or the extra tokens",
        layout.describe(), layout.tokens(), input.queries(), input.keys());
  }
  return std::nullopt;
}

}  // namespace

void check_sample(const std::optional<int64_t>& sample) {
  if (sample && *sample < 1) {
    fail("sample={} asks for no queries; give at least 1, or leave it out", *sample);
  }
}

int64_t count_queries(std::span<const AttentionInput> slices) {
  if (slices.empty()) fail("there is no attention call to profile");
  const AttentionInput& first = slices.front();
  int64_t total = 0;
  for (const AttentionInput& slice : slices) {
    slice.validate();
    if (slice.k.shape != first.k.shape || slice.heads() != first.heads()) {
      fail("the slices of one attention must share their heads and k");
    }
    const int64_t expected = first.query_offset.value_or(0) + total;
    if (slices.size() > 1 && slice.query_offset != expected) {
      fail("query slices must follow one another; the next needs query_offset={}", expected);
    }
    total += slice.queries();
  }
  return total;
}

ProfilePlan make_plan(std::span<const AttentionInput> slices, const ProfileOptions& options) {
  ProfilePlan plan;
  plan.queries = count_queries(slices);
  const AttentionInput& first = slices.front();
  plan.batch = first.batch();
  plan.keys = first.keys();
  plan.first_query = first.query_offset.value_or(0);
  plan.heads = options.heads.resolve(first.heads());
  if (options.layout) plan.layout = positional_layout(first, *options.layout);
  for (const auto& [name, keys] : options.probes) {
    plan.probes.push_back({name, keys.resolve(plan.keys)});
  }

  check_sample(options.sample);
  plan.sampled = options.sample.has_value();
  plan.rows = options.queries ? options.queries->resolve(plan.queries) : all_indices(plan.queries);
  plan.skipped_queries = plan.queries - std::ssize(plan.rows);
  if (plan.sampled && *options.sample < std::ssize(plan.rows)) {
    std::vector<int> drawn = draw_queries(std::ssize(plan.rows), *options.sample, options.seed);
    std::ranges::transform(drawn, drawn.begin(), [&](int place) { return plan.rows[place]; });
    plan.rows = std::move(drawn);
  }
  for (int& row : plan.rows) {
    row += static_cast<int>(plan.first_query);
  }
  plan.row_count = std::ssize(plan.rows);
  return plan;
}

std::pair<int, int> rows_between(const ProfilePlan& plan, int64_t first, int64_t count) {
  const auto row_from = [&](int64_t position) {
    return static_cast<int>(std::lower_bound(plan.rows.begin(), plan.rows.end(), position) -
                            plan.rows.begin());
  };
  return {row_from(first), row_from(first + count)};
}

SliceRows rows_in_slice(const ProfilePlan& plan, const AttentionInput& slice) {
  const int64_t offset = slice.query_offset.value_or(0);
  const auto [begin, end] = rows_between(plan, offset, slice.queries());
  SliceRows part{begin, {plan.rows.begin() + begin, plan.rows.begin() + end}};
  for (int& query : part.queries) {
    query -= static_cast<int>(offset);
  }
  return part;
}

Profile blank_metrics(const ProfileShape& plan) {
  const Shape shape = {plan.batch, std::ssize(plan.heads), kMetricCount};
  Profile profile;
  profile.heads = plan.heads;
  profile.metrics = Tensor::full(shape, kNaN);
  if (plan.sampled) profile.errors = Tensor::full(shape, kNaN);
  return profile;
}

Profile blank_profile(const ProfilePlan& plan) {
  const auto blank = [&](int64_t length) {
    return Tensor::full({plan.batch, std::ssize(plan.heads), length}, kNaN);
  };
  Profile profile = blank_metrics(plan);
  profile.key_map = blank(plan.keys);
  profile.query_map = blank(plan.queries);
  for (const ProbeKeys& probe : plan.probes) {
    profile.probes[probe.name] = blank(plan.queries);
  }
  return profile;
}

}  // namespace headscope
