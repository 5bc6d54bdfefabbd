#pragma once

#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "headscope/site.h"

namespace headscope {

/// Which attentions of a forward were seen, and what hid the others.
class SeenCalls {
 public:
  /// Blocks of one stream that were missed for one cause.
  struct Missed {
    Stream stream = Stream::kSelf;
    std::string blocks;
    std::string cause;
  };

  void note_call(Stream stream, int block) { seen_.emplace(stream, block); }
  void note_hidden(Stream stream, int block, const std::string& cause) {
    causes_[{stream, block}] = cause;
  }

  [[nodiscard]] const std::set<std::pair<Stream, int>>& seen() const { return seen_; }

  [[nodiscard]] bool has_cause(const std::pair<Stream, int>& site) const {
    return causes_.contains(site);
  }

  [[nodiscard]] std::vector<Missed> missed_among(
      const std::vector<std::pair<Stream, int>>& expected) const;

  /// All that were noted as hidden.
  [[nodiscard]] std::vector<Missed> hidden() const;

 private:
  std::set<std::pair<Stream, int>> seen_;
  std::map<std::pair<Stream, int>, std::string> causes_;
};

}  // namespace headscope
