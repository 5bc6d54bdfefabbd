#pragma once

#include <string>
#include <vector>

#include "analysis/head_set.h"

/// The key, query and probe maps that a capture stored.
namespace headscope {

/// A head's map as fp32, averaged over its records; all NaN if only other heads have one.
/// `name` is that of the array, such as "key_map" or "probe.cat".
[[nodiscard]] Tensor stored_map(const HeadSet& set, const Head& head, const std::string& name);

/// Of a set of one head. Throws if the run lacks it.
[[nodiscard]] Tensor one_map(HeadSet set, const std::string& name);

[[nodiscard]] bool has_stored_map(const HeadSet& set, const std::string& name);

/// Throws a UsageError that says how to record the map, unless some head has it.
void require_stored_map(const HeadSet& set, const std::string& name);

/// The names of the probes that the run holds on a stream.
[[nodiscard]] std::vector<std::string> probe_names(const Run& run, Stream stream);

/// Such as "'cat' on video_text", or "none".
[[nodiscard]] std::string describe_probes(const Run& run);

/// As `require_stored_map`, but falls back on the heads whose q and k are kept.
void narrow_to_map(HeadSet& set, const std::string& name);

}  // namespace headscope
