#pragma once

#include <string>
#include <vector>

namespace headscope::cli {

/// Runs the `headscope` command on UTF-8 arguments, without the program's name. Returns the exit
/// status: 0, 1 for a failure, 2 for a wrong call, 130 after Ctrl-C.
int run(const std::vector<std::string>& arguments);

}  // namespace headscope::cli
