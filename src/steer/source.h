#pragma once

#include <map>
#include <set>

#include "headscope/steering.h"
#include "steer/edit_fields.h"

namespace headscope {

/// The layout of a call's queries or keys, if they are video, an image or audio.
[[nodiscard]] std::optional<TokenLayout> query_layout(const Stage& stage, Stream stream,
                                                      int64_t queries);
[[nodiscard]] std::optional<TokenLayout> key_layout(const Stage& stage, Stream stream,
                                                    int64_t keys);

/// The run that a transfer or freeze takes from.
class Source {
 public:
  Source(const Edit& edit, std::shared_ptr<const Run> run);

  [[nodiscard]] const Run& run() const { return *run_; }
  [[nodiscard]] const Use& use() const { return use_; }

  /// Whether it has what the edit needs of a head, at some step that the edit could take.
  [[nodiscard]] bool holds(Stream stream, int block, int head) const;
  [[nodiscard]] bool holds(Stream stream, int block, int head, Pass pass) const;

  /// The record that stands in at a live site. Throws if it lacks any of the heads.
  [[nodiscard]] const Record& find(const Site& live, int row, const std::vector<int>& heads) const;

  /// Throws a UsageError that lists what is held, and how to record `wanted`.
  [[noreturn]] void fail_without(Stream stream, const std::string& wanted) const;

 private:
  struct Held {
    Stream stream = Stream::kSelf;
    std::set<int> heads;
    std::set<std::pair<int, Pass>> passes_of_heads;
  };

  [[nodiscard]] bool has_head(const Record& record, int head) const;

  std::shared_ptr<const Run> run_;
  Use use_;
  bool is_pivot_;
  std::optional<int> step_;
  std::optional<int> stage_;
  std::map<std::pair<Stream, int>, Held> held_;
  std::set<int> stages_;
};

}  // namespace headscope
