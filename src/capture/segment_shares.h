#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "headscope/recorder.h"

/// The `on_NAME` columns. A probe gives each query's mass on a segment's keys, in the pass that
/// makes the profile; its mean over the grid's queries is stored, and its map is not.
namespace headscope {

/// If the segments of the request's stream fit its call, adds their probes and leaves out the
/// queries of padding.
void request_segments(const Stage& stage, Request& request);

[[nodiscard]] bool is_segment_probe(std::string_view name);

/// Gives the record of one of the request's rows its `on_NAME` columns.
void store_segment_shares(const Request& request, const Profile& profile, int64_t batch,
                          Record& record);

}  // namespace headscope
