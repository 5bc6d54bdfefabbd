// The NVIDIA GPUs of this machine, as the cuda engine sees them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace headscope {

struct Gpu {
  std::string name;
  int capability = 0;
  int64_t memory = 0;
};

struct GpuSurvey {
  std::string built_with = {};  ///< Versions of CUDA; empty if there is none.
  std::string driver = {};
  std::optional<std::string> fault = {};
  std::vector<Gpu> gpus = {};
};

[[nodiscard]] GpuSurvey survey_gpus();

}  // namespace headscope
