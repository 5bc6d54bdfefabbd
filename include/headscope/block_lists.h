#pragma once

#include <array>
#include <string>
#include <string_view>
#include <vector>

namespace headscope {

/// A refiner prepares some of the tokens before the main blocks see them.
enum class BlockKind { kMain, kRefiner, kTextRefiner };

inline constexpr std::array<std::string_view, 3> kBlockKindNames = {"main", "refiner",
                                                                    "text_refiner"};

/// One of a model's lists of blocks. Blocks are numbered through all the lists, and the model's own
/// name for one is its list's path and its place there, such as "transformer_blocks.0".
struct BlockList {
  std::string path;
  int first = 0;  ///< The number of its first block.
  int count = 0;
  BlockKind kind = BlockKind::kMain;

  [[nodiscard]] bool contains(int block) const { return block >= first && block - first < count; }

  bool operator==(const BlockList&) const = default;
};

/// Empty if the model's lists are not known.
using BlockLists = std::vector<BlockList>;

/// Empty for a block that lies in no list.
[[nodiscard]] std::string name_of_block(const BlockLists& lists, int block);

[[nodiscard]] BlockKind kind_of_block(const BlockLists& lists, int block);

/// Of those blocks whose numbers differ from the model's own, such as "2-5 = layers.0-3".
[[nodiscard]] std::string describe_blocks(const BlockLists& lists, const std::vector<int>& blocks);

}  // namespace headscope
