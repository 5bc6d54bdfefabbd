#include "capture/layout_checks.h"

#include <algorithm>
#include <set>

#include "core/fail.h"
#include "store/segments.h"

namespace headscope {
namespace {

struct Misfit {
  std::string finding;
  bool fits_some = false;
  std::string_view remedy;
  std::string_view loss;
};

std::optional<Misfit> misfit_of_segments(Stream stream, const StreamSegments& sides,
                                         const std::vector<CallShape>& calls) {
  bool fits_some = false;
  std::vector<int> blocks;
  std::set<std::string> sizes;
  for (const CallShape& call : calls) {
    if (call.stream != stream) continue;
    if (segments_fit(sides, call)) {
      fits_some = true;
    } else {
      blocks.push_back(call.block);
      sizes.insert(fmt::format("{} queries and {} keys", call.queries, call.keys));
    }
  }
  if (blocks.empty()) return std::nullopt;
  const std::vector<Segment>& side = sides.keys.empty() ? sides.queries : sides.keys;
  return Misfit{fmt::format("the segments ({}) have {} tokens, but stream {} of block {} has {}",
                            describe_segments(side), count_tokens(side), name_of(stream),
                            format_indices(blocks), fmt::join(sizes, " or ")),
                fits_some, "correct the segments", "on_"};
}

std::optional<Misfit> misfit_of_grid(const std::optional<TokenLayout>& layout,
                                     const std::vector<CallShape>& calls) {
  bool fits_some = false;
  std::vector<int> blocks;
  std::set<int64_t> token_counts;
  for (const CallShape& call : calls) {
    if (!layout || has_audio_queries(call.stream) || !is_self_attention(call.stream)) continue;
    if (grid_fits(*layout, call)) {
      fits_some = true;
    } else {
      blocks.push_back(call.block);
      token_counts.insert(call.keys);
    }
  }
  if (blocks.empty()) return std::nullopt;
  return Misfit{fmt::format("the grid {} has {} tokens, but the self-attention of block {} has {}",
                            layout->describe(), layout->tokens(), format_indices(blocks),
                            fmt::join(token_counts, " or ")),
                fits_some, "correct the grid or the extra tokens", "positional"};
}

std::vector<CallShape> calls_laid_out_as(const Stage& layouts, const StepTracker& now,
                                         std::vector<CallShape> calls) {
  std::erase_if(calls, [&](const CallShape& call) {
    for (int64_t row = 0; row < std::max<int64_t>(call.batch, 1); ++row) {
      if (now.layouts_of(call, row).get() == &layouts) return false;
    }
    return true;
  });
  return calls;
}

}  // namespace

std::optional<TokenLayout> positional_grid(const Stage& stage, Stream stream) {
  if (!is_self_attention(stream)) return std::nullopt;
  return has_audio_queries(stream) ? stage.audio : stage.video;
}

bool grid_fits(const TokenLayout& layout, const CallShape& call) {
  return layout.tokens() == call.queries && layout.tokens() == call.keys;
}

bool segments_fit(const StreamSegments& segments, const CallShape& call) {
  const auto has_size = [](const std::vector<Segment>& side, int64_t tokens) {
    return side.empty() || count_tokens(side) == tokens;
  };
  return has_size(segments.queries, call.queries) && has_size(segments.keys, call.keys);
}

void check_stage_segments(const Stage& stage) {
  for (const auto& [stream, sides] : stage.segments) {
    const std::optional<TokenLayout> grid = positional_grid(stage, stream);
    for (const std::vector<Segment>* side : {&sides.queries, &sides.keys}) {
      check_segments(*side);
      if (!grid || side->empty()) continue;
      const std::pair span(grid->extra_before, grid->extra_before + grid->grid_tokens());
      if (grid_span(*side) == span && count_tokens(*side) == grid->tokens()) continue;
      fail("the segments of {} ({}) disagree with its grid {}; list the grid and all around it",
           name_of(stream), describe_segments(*side), grid->describe());
    }
  }
}

std::vector<std::string> find_misfits(const StepTracker& now, const std::vector<CallShape>& calls) {
  std::vector<std::string> warnings;
  const auto report = [&](const std::optional<Misfit>& misfit) {
    if (!misfit) return;
    if (!misfit->fits_some && !now.forward().layouts_are_inferred) {
      fail("{}; {}", misfit->finding, misfit->remedy);
    }
    warnings.push_back(fmt::format("{}, so it has no {} metrics", misfit->finding, misfit->loss));
  };
  for (const std::shared_ptr<const Stage>& layouts : now.layouts()) {
    const std::vector<CallShape> own = calls_laid_out_as(*layouts, now, calls);
    for (const auto& [stream, sides] : layouts->segments) {
      report(misfit_of_segments(stream, sides, own));
    }
    report(misfit_of_grid(layouts->video, own));
  }
  return warnings;
}

}  // namespace headscope
