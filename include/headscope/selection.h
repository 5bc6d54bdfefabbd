#pragma once

#include <optional>
#include <string>
#include <vector>

#include "headscope/block_lists.h"
#include "headscope/site.h"

namespace headscope {

/// The heads that an analysis looks at, all in one stream, stage, evaluation and pass. Asking for
/// what the run does not hold is a UsageError that lists what it does.
struct Selection {
  /// A head must be in all three.
  std::string targets = "all";
  std::string blocks = "all";
  std::string heads = "all";

  std::optional<std::string> stream = {};  ///< Default: the run's first that suits the analysis.
  std::optional<int> stage = {};           ///< Default: the last.
  std::optional<int> step = {};            ///< Default: the mean of all.
  std::optional<int> evaluation = {};      ///< Default: 0.
  std::optional<std::string> pass = {};    ///< Default: cond, or else the run's first.
  std::optional<int> row = {};             ///< Default: the mean of the batch's videos.
};

/// What a reader must know of a result.
struct Remarks {
  std::string caption;                ///< Where it is from, such as "video_self, cond, step 3".
  std::vector<std::string> notes;     ///< Defaults taken, heads left out, and cautions.
  BlockLists block_lists = {};        ///< They give the blocks their names.
  std::optional<Stream> stream = {};  ///< That of the heads.
};

/// One number of one head; NaN if it has none.
struct HeadValue {
  int block = 0;
  int head = 0;
  double value = 0;
};

}  // namespace headscope
