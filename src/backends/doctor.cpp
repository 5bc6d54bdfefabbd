#include "backends/doctor.h"

#include <algorithm>
#include <ostream>
#include <set>

#include "core/fail.h"
#include "core/thread_team.h"
#include "headscope/version.h"

namespace headscope {
namespace {

/// A few roundings of the dtype. Wider ones allow for TF32.
double tolerance_of(DType dtype) {
  if (dtype == DType::kBFloat16) return 2e-2;
  return dtype == DType::kFloat16 ? 3e-3 : 1e-3;
}

bool is_about_machine(const Finding& finding) {
  return finding.test_case == kMachineCase;
}

Finding machine_finding(std::string part, std::string status, std::string detail) {
  return {std::string(kMachineCase), std::move(part), std::move(status), std::move(detail)};
}

Finding examine_engine(const std::string& part, const std::string& detail, Engine engine,
                       int device) {
  try {
    const double error = check_engine(engine, device);
    return machine_finding(part, "ok", fmt::format("{}; largest error {:.1e}", detail, error));
  } catch (const std::exception& error) {
    return machine_finding(part, "FAILED", fmt::format("{}; {}", detail, error.what()));
  }
}

void judge(const std::variant<Measurement, std::string>& outcome, DType dtype, Finding& finding) {
  if (const auto* message = std::get_if<std::string>(&outcome)) {
    finding.status = "FAILED";
    finding.note = message->substr(0, message->find('\n'));
    return;
  }
  const auto& measured = std::get<Measurement>(outcome);
  finding.status = measured.error <= tolerance_of(dtype) ? "ok" : "WRONG";  // NaN is wrong.
  finding.error = measured.error;
  finding.milliseconds = 1e3 * measured.seconds;
}

template <typename T>
Cell cell_or_missing(const std::optional<T>& value) {
  return value ? Cell(*value) : Cell();
}

std::string line_for_people(const Finding& finding) {
  std::string line = fmt::format("{:16}{:8}", finding.subject, finding.status);
  if (finding.error) line += fmt::format("error {:.1e}", *finding.error);
  if (finding.milliseconds) line += fmt::format("{:9.2f} ms  ", *finding.milliseconds);
  line += finding.note.value_or("");
  return line.substr(0, line.find_last_not_of(' ') + 1);
}

/// The machine, then each case under its name, and then each refusal once.
void write_for_people(const std::vector<Finding>& findings, std::ostream& out) {
  std::string_view heading = kMachineCase;
  std::set<std::string> refusals;
  for (const Finding& finding : findings) {
    if (finding.status == "refused") {
      refusals.insert(fmt::format("{:16}{}", finding.subject, finding.note.value_or("")));
      continue;
    }
    if (finding.test_case != heading) {
      heading = finding.test_case;
      out << '\n' << heading << '\n';
    }
    out << (is_about_machine(finding) ? "" : "  ") << line_for_people(finding) << '\n';
  }
  if (!refusals.empty()) out << "\nRefused, for some cases or all\n";
  for (const std::string& line : refusals) {
    out << "  " << line << '\n';
  }
}

}  // namespace

std::vector<Finding> examine_backends(const std::string& test_case, const Platform& platform,
                                      const CallKind& call, const RunBackend& run) {
  const Choice automatic = choose_backend("auto", platform, call);
  std::vector<Finding> findings;
  for (size_t i = 0; i < kBackendNames.size(); ++i) {
    const auto backend = static_cast<Backend>(i);
    if (backend == Backend::kReference || !has_attention_like(backend, call)) continue;
    const std::optional<std::string> reason = refusal(backend, platform, call);
    Finding finding = {test_case, std::string(kBackendNames[i]), "refused", reason};
    if (backend == automatic.backend) {
      finding.note = "auto picks it" + (automatic.reason.empty() ? "" : ", as " + automatic.reason);
    }
    if (!reason) judge(run(backend), call.dtype, finding);
    findings.push_back(std::move(finding));
  }
  return findings;
}

std::vector<Finding> examine_engines() {
  const GpuSurvey survey = survey_gpus();
  const std::string cuda = survey.built_with.empty() ? "no CUDA" : "CUDA " + survey.built_with;
  const std::string cpu =
      fmt::format("{}, {} threads", cpu_instruction_set(), resolve_thread_count(0));
  std::vector<Finding> findings = {
      machine_finding("headscope", "ok", fmt::format("{}, built with {}", kVersion, cuda)),
      examine_engine("cpu engine", cpu, Engine::kCpu, 0)};
  if (survey.built_with.empty()) {
    findings.push_back(machine_finding("cuda engine", "absent", std::string(kWithoutCudaAdvice)));
  } else if (survey.fault) {
    findings.push_back(machine_finding("cuda engine", "absent", *survey.fault));
  }
  for (int device = 0; device < std::ssize(survey.gpus); ++device) {
    const Gpu& gpu = survey.gpus[device];
    const std::string part = fmt::format("cuda engine {}", device);
    const std::string detail =
        fmt::format("{}, {}, driver for CUDA {}", gpu.name, format_size(gpu.memory), survey.driver);
    if (const auto reason = refusal(Backend::kCuda, {"cuda", gpu.capability}, {})) {
      findings.push_back(
          machine_finding(part, "absent", fmt::format("{}; it {}", detail, *reason)));
    } else {
      findings.push_back(examine_engine(part, detail, Engine::kCuda, device));
    }
  }
  return findings;
}

Table table_of(const std::vector<Finding>& findings) {
  std::vector<std::vector<Cell>> rows;
  if (std::all_of(findings.begin(), findings.end(), is_about_machine)) {
    for (const Finding& finding : findings) {
      rows.push_back({finding.subject, finding.status, cell_or_missing(finding.note)});
    }
    return Table::of({"part", "status", "detail"}, std::move(rows));
  }
  for (const Finding& finding : findings) {
    rows.push_back({finding.test_case, finding.subject, finding.status,
                    cell_or_missing(finding.error), cell_or_missing(finding.milliseconds),
                    cell_or_missing(finding.note)});
  }
  return Table::of({"case", "backend", "status", "error", "ms", "note"}, std::move(rows));
}

Table examine_machine() {
  return table_of(examine_engines());
}

void report_findings(const std::vector<Finding>& findings, TableFormat format, std::ostream& out) {
  if (format == TableFormat::kText) {
    write_for_people(findings, out);
  } else {
    write_table(table_of(findings), format, out);
  }
  for (const Finding& finding : findings) {
    if (finding.status != "FAILED" && finding.status != "WRONG") continue;
    if (is_about_machine(finding)) fail<Error>("the {} failed", finding.subject);
    fail<Error>("the backend '{}' failed on {}", finding.subject, finding.test_case);
  }
}

}  // namespace headscope
