#include "capture/segment_shares.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "capture/layout_checks.h"
#include "core/fail.h"
#include "core/numbers.h"
#include "store/columns.h"
#include "store/segments.h"

namespace headscope {
namespace {

/// It sets these probes apart from the user's, and next to each other in the order of names.
constexpr std::string_view kSegmentProbePrefix = "\x01segment ";

std::string probe_of_segment(std::string_view name) {
  return fmt::format("{}{}", kSegmentProbePrefix, name);
}

/// For each name outside the grid, its ranges of keys, such as "0-76".
std::map<std::string, std::vector<std::string>> ranges_by_name(const std::vector<Segment>& keys) {
  std::map<std::string, std::vector<std::string>> ranges;
  int64_t first = 0;
  for (const Segment& segment : keys) {
    const int64_t end = first + segment.tokens;
    if (segment.name != kGridSegment) {
      std::vector<std::string>& own = ranges[segment.name];
      if (end > first) own.push_back(fmt::format("{}-{}", first, end - 1));
    }
    first = end;
  }
  return ranges;
}

/// One head's mass on one segment, over its live queries. See `SegmentRequest::summaries`.
struct MassSummary {
  double mean = kNaN;
  double squared_steps = 0;
  double count = 0;
};

/// NaN marks a query that is dead, or not in the sample.
MassSummary summarize_mass(std::span<const float> masses) {
  MassSummary summary;
  double sum = 0;
  double previous = 0;
  for (const double mass : masses) {
    if (std::isnan(mass)) continue;
    if (summary.count > 0) summary.squared_steps += (mass - previous) * (mass - previous);
    previous = mass;
    sum += mass;
    summary.count += 1;
  }
  if (summary.count > 0) summary.mean = sum / summary.count;
  return summary;
}

struct Share {
  double value = kNaN;
  double error = kNaN;
};

/// With the standard error that kernels/summary.cpp gives the built-in metrics.
Share share_from(const MassSummary& mass, const Request& request, int64_t queries) {
  if (std::isnan(mass.mean)) return {};
  const int64_t sample = request.options.sample.value_or(queries);
  if (sample >= queries) return {mass.mean, 0};
  if (mass.count < 2) return {mass.mean, kNaN};
  const double unsampled = 1 - static_cast<double>(sample) / static_cast<double>(queries);
  const double variance = mass.squared_steps / (2 * (mass.count - 1));
  return {mass.mean, std::sqrt(unsampled * variance / mass.count)};
}

Share share_of(const std::string& name, const Request& request, const Profile& profile,
               int64_t batch, int64_t head, int64_t queries) {
  const SegmentRequest& segments = request.segments;
  const auto metric = [&](const Tensor& table, Metric which) {
    return table.values<const float>({batch, head})[which];
  };
  if (name == segments.all_extra) {
    return {metric(profile.metrics, kExtra), profile.errors ? metric(*profile.errors, kExtra) : 0};
  }
  const std::optional<int64_t> probe = index_of(segments.probed, name);
  if (!probe) {  // It has no tokens.
    return std::isnan(metric(profile.metrics, kEntropy)) ? Share{} : Share{0, 0};
  }
  if (segments.summaries) {
    const auto fields = segments.summaries->values<const float>({*probe, batch, head});
    return share_from({fields[0], fields[1], fields[2]}, request, queries);
  }
  const auto map = profile.probes.find(probe_of_segment(name));
  if (map == profile.probes.end()) {
    fail("the profile has no maps, so its request needs the summaries of its segments");
  }
  const auto [first, end] = segments.queries;
  const std::span<const float> masses = map->second.values<const float>({batch, head});
  return share_from(summarize_mass(masses.subspan(first, end - first)), request, queries);
}

}  // namespace

void request_segments(const Stage& stage, Request& request) {
  const auto found = stage.segments.find(request.call.stream);
  if (found == stage.segments.end() || !segments_fit(found->second, request.call)) return;
  const StreamSegments& sides = found->second;
  SegmentRequest& segments = request.segments;
  const bool shares_sequence = is_self_attention(request.call.stream) && sides.queries.empty();
  if (shares_sequence && request.call.queries != request.call.keys) return;
  const std::vector<Segment>& queries = shares_sequence ? sides.keys : sides.queries;
  segments.queries =
      grid_span(queries).value_or(std::pair<int64_t, int64_t>(0, request.call.queries));
  request.options.queries = without_padding(queries);

  const auto ranges = ranges_by_name(sides.keys);
  const auto has_tokens = [](const auto& entry) { return !entry.second.empty(); };
  const bool is_alone = request.options.layout && std::ranges::count_if(ranges, has_tokens) == 1;
  for (const auto& [name, own] : ranges) {
    segments.names.push_back(name);
    if (own.empty()) continue;
    if (is_alone) {
      segments.all_extra = name;
      continue;
    }
    segments.probed.push_back(name);
    request.options.probes[probe_of_segment(name)] =
        IndexList(fmt::format("{}", fmt::join(own, ",")), "key");
  }
  const Probes& probes = request.options.probes;
  segments.first_probe = std::distance(probes.begin(), probes.lower_bound(probe_of_segment("")));
}

bool is_segment_probe(std::string_view name) {
  return name.starts_with(kSegmentProbePrefix);
}

void store_segment_shares(const Request& request, const Profile& profile, int64_t batch,
                          Record& record) {
  const SegmentRequest& segments = request.segments;
  const int64_t heads = std::ssize(profile.heads);
  if (segments.summaries &&
      segments.summaries->shape() != Shape{std::ssize(segments.probed), std::ssize(request.rows),
                                           heads, SegmentRequest::kFields}) {
    fail("the summaries of the segments do not match their request");
  }
  int64_t queries = request.call.queries;
  if (request.options.sample && request.options.queries) {
    queries = std::ssize(request.options.queries->below(queries));
  }
  for (const std::string& name : segments.names) {
    const Tensor values(DType::kFloat32, {heads});
    const Tensor errors(DType::kFloat32, {heads});
    for (int64_t head = 0; head < heads; ++head) {
      const Share share = share_of(name, request, profile, batch, head, queries);
      values.values<float>()[head] = static_cast<float>(share.value);
      errors.values<float>()[head] = static_cast<float>(share.error);
    }
    const std::string column = columns::of_segment(name);
    record.arrays[columns::values_array(column)] = std::make_shared<StoredTensor>(values);
    if (!profile.errors) continue;
    record.arrays[columns::errors_array(column)] = std::make_shared<StoredTensor>(errors);
  }
}

}  // namespace headscope
