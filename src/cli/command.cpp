// How failures become messages and exit statuses.
#include "cli/command.h"

#include <iostream>

#include "cli/commands.h"
#include "cli/progress_bar.h"
#include "core/text.h"
#include "headscope/error.h"

namespace headscope::cli {
namespace {

constexpr int kFailure = 1;
constexpr int kWrongCall = 2;
constexpr int kInterrupted = 130;

int complain(int status, const std::string& message) {
  std::cerr << "headscope: " << excerpt(message, 2000) << '\n';
  return status;
}

}  // namespace

int run(const std::vector<std::string>& arguments, const std::function<void()>& hand_over,
        const CheckBackends& check_backends) {
  try {
    parse_and_perform(arguments, [&](const Command& program) {
      add_run_commands(program);
      add_analysis_commands(program);
      add_picture_commands(program);
      add_track_command(program);
      add_decode_command(program);
      add_doctor_command(program, check_backends);
    });
    return std::cout.flush() ? 0 : complain(kFailure, "cannot write to standard output");
  } catch (const FormatError& error) {
    if (hand_over) hand_over();
    return complain(kFailure, error.what());
  } catch (const UsageError& error) {
    return complain(kWrongCall, error.what());
  } catch (const Interrupted& interrupted) {
    return complain(kInterrupted, interrupted.what());
  } catch (const std::bad_alloc&) {
    return complain(kFailure, "out of memory; choose fewer heads, or keep less");
  } catch (const std::exception& error) {
    return complain(kFailure, error.what());
  }
}

}  // namespace headscope::cli
