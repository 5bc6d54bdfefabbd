#pragma once

#include <functional>
#include <string>
#include <vector>

#include "cli/doctor_command.h"

namespace headscope::cli {

/// Runs the `headscope` command on UTF-8 arguments, without the program's name. Returns the exit
/// status: 0, 1 for a failure, 2 for a wrong call, 130 after Ctrl-C.
/// `hand_over` is tried when a file needs a decoder that this program lacks, and returns if it
/// fails. With `check_backends`, the doctor reports on PyTorch's backends too.
int run(const std::vector<std::string>& arguments, const std::function<void()>& hand_over = {},
        const CheckBackends& check_backends = {});

}  // namespace headscope::cli
