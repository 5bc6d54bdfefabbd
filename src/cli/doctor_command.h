#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "backends/doctor.h"

namespace headscope::cli {

class Command;

/// Where, and on what, the doctor should run PyTorch's backends.
struct BackendCases {
  std::optional<std::string> device;
  int tokens = 1024;
  std::optional<std::string> run;
  std::string head;
  std::optional<int> step;
  std::optional<int> row;
  std::string dtype = "bfloat16";

  bool operator==(const BackendCases&) const = default;
};

/// Only Python can run those backends, so it gives the command this. Findings about the machine
/// come first.
using CheckBackends = std::function<std::vector<Finding>(const BackendCases&)>;

void add_doctor_command(const Command& program, const CheckBackends& check_backends);

}  // namespace headscope::cli
