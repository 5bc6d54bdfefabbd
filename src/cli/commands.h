#pragma once

#include "cli/parser.h"

namespace headscope::cli {

void add_run_commands(const Command& program);       ///< profile, inspect, metrics, merge
void add_analysis_commands(const Command& program);  ///< compare, candidates, zone, the probes
void add_picture_commands(const Command& program);   ///< plot, report
void add_track_command(const Command& program);
void add_decode_command(const Command& program);

}  // namespace headscope::cli
