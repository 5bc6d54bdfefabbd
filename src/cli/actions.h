#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "headscope/analysis.h"
#include "headscope/dumps.h"

/// What each subcommand is given, and the library calls that it makes.
namespace headscope::cli {

struct ProfileArguments {
  std::vector<std::string> dumps;
  std::string output;
  std::optional<std::string> grid;
  std::vector<int64_t> extra;
  DumpOptions options;
  int threads = 0;
  bool quiet = false;
};

struct InspectArguments {
  std::string run;
  std::string format = "table";
};

struct MetricsArguments {
  std::string run;
  std::string format = "table";
  std::optional<std::string> sort;
  MetricsQuery query;
};

struct ReportArguments {
  std::string run;
  std::optional<std::string> output;
  std::optional<std::string> title;
};

void perform(const ProfileArguments& arguments);
void perform(const InspectArguments& arguments);
void perform(const MetricsArguments& arguments);
void perform(const ReportArguments& arguments);

}  // namespace headscope::cli
