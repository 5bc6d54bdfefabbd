#pragma once

#include "headscope/run.h"
#include "store/safetensors.h"

/// The parts of `save_run` and `load_run`.
namespace headscope {

/// Throws UsageError or Json::exception for a fault in the file's content.
[[nodiscard]] Run read_run(const SafetensorsFile& file);

/// Writes all but the commit, and does not check that the run can be loaded.
void write_run(const Run& run, AtomicFile& file, const Progress& progress = {});

}  // namespace headscope
