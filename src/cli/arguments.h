#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "cli/parser.h"
#include "headscope/compare.h"
#include "headscope/maps.h"
#include "headscope/roles.h"
#include "headscope/zone.h"

/// The arguments that several commands share, such as a table and the picture of it.
namespace headscope::cli {

[[nodiscard]] Run open_run(const std::string& path);

/// Checked before the work, so that a slip neither wastes it nor replaces an input.
[[nodiscard]] std::filesystem::path checked_output(const std::string& output,
                                                   const std::vector<std::string>& inputs);

void print_notes(const std::vector<std::string>& notes);

void add_format(const Command& command, std::string& format);

/// One run, and the heads to take from it.
struct RunArguments {
  std::string run;
  Selection selection;
  bool averages = true;  ///< Over the steps and rows, where none is chosen.

  void add_to(const Command& command);
  [[nodiscard]] std::vector<std::string> inputs() const { return {run}; }
};

struct PairArguments {
  std::string a;
  std::string b;
  Selection selection;

  void add_to(const Command& command);
  [[nodiscard]] std::vector<std::string> inputs() const { return {a, b}; }
};

struct CompareArguments : PairArguments {
  std::string metric = "entropy";
  std::string mode = "absolute";

  void add_to(const Command& command);
  [[nodiscard]] Comparison compute() const;
};

struct MaskArguments : RunArguments {
  std::optional<std::string> mask;
  std::optional<std::string> box;
  std::optional<std::string> frame_size;
  ZoneMask options;

  void add_to(const Command& command);
  [[nodiscard]] std::vector<std::string> inputs() const { return {run, mask.value_or("")}; }
  [[nodiscard]] ZoneMask zone_mask() const;
};

struct ZoneArguments : MaskArguments {
  ZoneOptions zone;

  void add_to(const Command& command);
  [[nodiscard]] ZoneRanking compute() const;
};

struct RoleArguments : RunArguments {
  RoleOptions options;

  void add_to(const Command& command);
  [[nodiscard]] Roles compute() const;
};

struct RegionArguments : MaskArguments {
  bool mean_heads = false;

  void add_to(const Command& command);
  [[nodiscard]] Maps compute() const;
};

struct WordArguments : RunArguments {
  std::vector<std::string> words;
  bool per_head = false;

  void add_to(const Command& command);
  [[nodiscard]] Maps compute() const;
};

struct PointArguments : RunArguments {
  std::string point;
  bool mean_heads = false;

  void add_to(const Command& command);
  [[nodiscard]] Maps compute() const;
};

}  // namespace headscope::cli
