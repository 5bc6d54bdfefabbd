// The doctor: it checks the native engines, and judges the backends that a host runs for it.
#pragma once

#include <functional>
#include <iosfwd>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "headscope/backends.h"

namespace headscope {

/// The case of findings that are about the machine. Their subject is a part of it.
inline constexpr std::string_view kMachineCase = "machine";

/// One line of the doctor's report.
struct Finding {
  std::string test_case;
  std::string subject;  ///< A backend, or a part of the machine.
  std::string status;   ///< "ok", "absent", "refused", "FAILED" (it threw) or "WRONG".
  std::optional<std::string> note = {};
  std::optional<double> error = {};
  std::optional<double> milliseconds = {};
};

/// How a backend did on a case.
struct Measurement {
  double error = 0;  ///< The norm of its difference from the reference, over the reference's.
  double seconds = 0;
};

/// Runs one backend on the case. If that fails, it returns the backend's message.
using RunBackend = std::function<std::variant<Measurement, std::string>(Backend)>;

/// A finding for each backend that has this kind of attention, but the reference.
[[nodiscard]] std::vector<Finding> examine_backends(const std::string& test_case,
                                                    const Platform& platform, const CallKind& call,
                                                    const RunBackend& run);

/// The machine, and its native engines against the reference.
[[nodiscard]] std::vector<Finding> examine_engines();

/// Its columns are `part`, `status` and `detail` if all findings are about the machine, and
/// otherwise `case`, `backend`, `status`, `error`, `ms` and `note`.
[[nodiscard]] Table table_of(const std::vector<Finding>& findings);

/// Writes the findings, and then throws an Error if any is a fault.
void report_findings(const std::vector<Finding>& findings, TableFormat format, std::ostream& out);

}  // namespace headscope
