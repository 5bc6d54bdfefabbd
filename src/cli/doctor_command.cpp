#include "cli/doctor_command.h"

#include <iostream>

#include "cli/arguments.h"
#include "core/choice.h"
#include "core/fail.h"

namespace headscope::cli {
namespace {

struct DoctorArguments {
  std::string format = "table";
  BackendCases cases;
};

BackendCases validated(BackendCases cases) {
  cases.dtype = parse_choice("dtype", cases.dtype, {"bfloat16", "float16", "float32"});
  if (cases.tokens < 2) fail("--tokens must be at least 2");
  if (!cases.head.empty() && !cases.run) fail("--head needs the --run that has kept it");
  return cases;
}

void perform_doctor(const DoctorArguments& arguments, const CheckBackends& check_backends) {
  const TableFormat format = parse_table_format(arguments.format);
  if (format == TableFormat::kTargets) fail("the doctor lists no heads; choose table, csv or json");
  std::vector<Finding> findings;
  if (check_backends) {
    findings = check_backends(validated(arguments.cases));
  } else if (arguments.cases != BackendCases()) {
    fail("these options are for `python -m headscope doctor`, which needs PyTorch");
  } else {
    print_notes({"`python -m headscope doctor` checks PyTorch's backends too"});
  }
  // The engines run last, as a faulty kernel would spoil the CUDA context for the backends.
  const std::vector<Finding> engines = examine_engines();
  findings.insert(findings.begin(), engines.begin(), engines.end());
  report_findings(findings, format, std::cout);
}

}  // namespace

void add_doctor_command(const Command& program, const CheckBackends& check_backends) {
  const auto [command, arguments] = program.subcommand<DoctorArguments>(
      "doctor", "List what this machine has, and check the native engines", "headscope doctor",
      [check_backends](const DoctorArguments& given) { perform_doctor(given, check_backends); });
  command.option("--format", &arguments->format, "FORMAT", "table (the default), csv or json");

  BackendCases& cases = arguments->cases;
  command.section("With `python -m headscope doctor`, which checks every backend too");
  command.option("--device", &cases.device, "DEVICE",
                 "Such as cuda:1; by default a GPU if there is one");
  command.option("--tokens", &cases.tokens, "N", "Of the built-in cases; 1024 by default");
  command.option("--run", &cases.run, "RUN", "Check on a head that this run has kept instead");
  command.option("--head", &cases.head, "HEAD", "That head, such as 24:8");
  command.option("--step", &cases.step, "N", "Its step, if several are kept");
  command.option("--row", &cases.row, "N", "Its row of the batch, if several are kept");
  command.option("--dtype", &cases.dtype, "DTYPE",
                 "Run it in bfloat16 (the default), float16 or float32");
}

}  // namespace headscope::cli
