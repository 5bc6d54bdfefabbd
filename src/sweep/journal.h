#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "headscope/sweep.h"
#include "store/file.h"
#include "store/json.h"

namespace headscope::sweeping {

/// The finished trials. With a path it is a file of JSON lines: a header, then one for each.
class Journal {
 public:
  struct Finished {
    Scores scores;
    int64_t forwards = 0;
  };

  struct Plain {
    std::vector<double> sketch;
    int64_t forwards = 0;
  };

  /// Reads the file at `path`, and those that other processes left beside it.
  Journal(std::string setting, std::optional<std::filesystem::path> path, int process);

  /// Null if it is not there.
  [[nodiscard]] const Finished* find(const Trial& trial) const;
  [[nodiscard]] const Plain* find_plain(int64_t seed) const;

  [[nodiscard]] const auto& trials() const { return trials_; }
  [[nodiscard]] const auto& plains() const { return plains_; }

  void add(const Trial& trial, const Finished& finished);
  void add_plain(int64_t seed, const Plain& plain);

  [[nodiscard]] std::string text() const;

  /// Takes in another journal's text. `source` names it in errors.
  void merge(std::string_view text, const std::string& source);

  void remove_parts() const;

 private:
  [[nodiscard]] std::vector<std::filesystem::path> parts() const;
  void check_header(std::string_view line, const std::string& source) const;
  void take(const Json& entry);
  void append(const Json& entry);
  void rewrite();

  std::string setting_;
  std::optional<std::filesystem::path> path_;
  std::filesystem::path own_path_;  ///< Empty until the others have been read.
  std::map<std::pair<std::string, int64_t>, Finished> trials_;
  std::map<int64_t, Plain> plains_;
};

}  // namespace headscope::sweeping
