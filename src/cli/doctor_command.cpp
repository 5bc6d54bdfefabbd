#include <iostream>

#include "cli/arguments.h"
#include "cli/commands.h"
#include "core/fail.h"
#include "headscope/backends.h"

namespace headscope::cli {
namespace {

struct DoctorArguments {
  std::string format = "table";
};

void perform_doctor(const DoctorArguments& arguments) {
  const TableFormat format = parse_table_format(arguments.format);
  const Table table = examine_machine();
  write_table(table, format, std::cout);
  print_notes({"`python -m headscope doctor` checks PyTorch's backends too"});
  for (int64_t row = 0; row < table.rows; ++row) {
    const std::vector<Cell> cells = table.row(row);
    if (cells[1] == Cell("FAILED")) fail<Error>("the {} failed", std::get<std::string>(cells[0]));
  }
}

}  // namespace

void add_doctor_command(const Command& program) {
  const auto [command, arguments] = program.subcommand<DoctorArguments>(
      "doctor", "List what this machine has, and check the native engines", "headscope doctor",
      perform_doctor);
  add_format(command, arguments->format);
}

}  // namespace headscope::cli
