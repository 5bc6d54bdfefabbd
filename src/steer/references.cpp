#include "steer/references.h"

#include "core/fail.h"

namespace headscope {
namespace {

/// A lone reference takes all appended tokens: the video's grid, or that grid scaled down.
TokenLayout implied_grid(const TokenLayout& video) {
  for (int64_t factor = 1; factor <= video.rows; ++factor) {
    const TokenLayout grid{video.frames, video.rows / factor, video.columns / factor};
    if (grid.tokens() == video.extra_after) return grid;
  }
  fail("{} appended tokens are no smaller copy of the grid {}; give the reference grid=",
       video.extra_after, video.describe());
}

}  // namespace

ConditionedSequence place_references(const std::vector<const Edit*>& references,
                                     const TokenLayout& video) {
  ConditionedSequence sequence{video.tokens() - video.extra_after, video.extra_after};
  for (const Edit* reference : references) {
    if (!reference->grid && references.size() > 1) {
      fail("give each of several references its grid=");
    }
    const TokenLayout grid = reference->grid ? *reference->grid : implied_grid(video);
    sequence.references.push_back(reference_weights(reference->mask, grid, reference->strength));
    sequence.other -= grid.tokens();
  }
  if (sequence.other < 0) {
    fail(
        "the references have {} tokens, but only {} are appended to the video; correct their grid=",
        video.extra_after - sequence.other, video.extra_after);
  }
  return sequence;
}

}  // namespace headscope
