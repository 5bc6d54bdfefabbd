#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "headscope/block_lists.h"

namespace headscope {

/// A set of indices, written `all`, `8`, `0,8,16`, `8-16` or `3-`. Blocks may also go by the
/// model's names, as in `layers.8-16`; such a list must be `numbered` before it is asked for its
/// members.
class IndexList {
 public:
  /// All indices.
  IndexList() = default;

  /// `noun` ("block", "head") names the indices in error messages.
  IndexList(std::string_view text, std::string noun);

  /// One index.
  IndexList(int index, std::string noun);

  [[nodiscard]] bool has_names() const;

  /// With numbers in place of names. A name that the lists lack is a UsageError.
  [[nodiscard]] IndexList numbered(const BlockLists& lists) const;

  [[nodiscard]] bool contains(int64_t index) const;

  /// Whether it is there by number, and not through `all` or a range with no end.
  [[nodiscard]] bool names(int64_t index) const;

  /// In the form that the constructor reads.
  [[nodiscard]] std::string text() const;

  /// Its comma-separated items, each as a list.
  [[nodiscard]] std::vector<IndexList> items() const;

  /// The members below `count`, ascending.
  [[nodiscard]] std::vector<int> below(int64_t count) const;

  /// As `below`, but naming an index from `count` on is a UsageError.
  [[nodiscard]] std::vector<int> resolve(int64_t count) const;

 private:
  struct Range {
    int first = 0;
    std::optional<int> last;
    std::string list = {};  ///< The path of the blocks that it counts in, if it has one.
  };

  void require_numbers() const;

  [[nodiscard]] Range parse_range(std::string_view item, std::string_view whole) const;

  std::vector<Range> ranges_ = {Range{}};
  std::string noun_ = "index";
};

using BlockHead = std::pair<int, int>;

/// A set of heads, written `24,8` or `24:8,12 | 32:all`, or pasted from a spreadsheet, from Python
/// or from any table with the column titles `block` and `head`.
class Targets {
 public:
  struct Entry {
    std::string text;
    IndexList blocks;
    IndexList heads;
  };

  Targets() = default;
  explicit Targets(std::string_view text);

  /// As `IndexList::numbered`.
  [[nodiscard]] Targets numbered(const BlockLists& lists) const;

  /// Whether it has the block by number, and not through `all` or a range with no end.
  [[nodiscard]] bool names(int block) const;

  [[nodiscard]] bool contains(int block, int head) const;
  [[nodiscard]] const std::vector<Entry>& entries() const { return entries_; }

  /// The sorted pairs. A block or head out of range is a UsageError.
  [[nodiscard]] std::vector<BlockHead> resolve(int num_blocks, int num_heads) const;

 private:
  std::vector<Entry> entries_;
};

/// Throws a UsageError that gives the range unless all indices lie in 0 to `count` - 1.
void validate_indices(std::span<const int> indices, int64_t count, std::string_view noun);

/// Writes indices in the form that IndexList reads, such as "0-3,8".
[[nodiscard]] std::string format_indices(std::vector<int> indices);

/// Reads a size such as "4GB", "512 MiB" or "1000000", in bytes.
[[nodiscard]] int64_t parse_size(std::string_view text);

/// Such as "1.5 GB".
[[nodiscard]] std::string format_size(int64_t bytes);

}  // namespace headscope
