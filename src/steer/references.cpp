#include "steer/references.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "core/convert.h"
#include "core/fail.h"
#include "core/numbers.h"
#include "images/frames.h"
#include "store/segments.h"

namespace headscope {
namespace {

/// The video's grid, or that grid scaled down.
TokenLayout implied_grid(const TokenLayout& video, int64_t tokens) {
  for (int64_t factor = 1; factor <= video.rows; ++factor) {
    const TokenLayout grid{video.frames, video.rows / factor, video.columns / factor};
    if (grid.tokens() == tokens) return grid;
  }
  fail("{} appended tokens are no smaller copy of the grid {}; give the reference grid=", tokens,
       video.describe());
}

/// A lone reference takes all appended frames, of which the window shows the size.
TokenLayout implied_grid(const TokenLayout& video, const ContextWindow& window) {
  TokenLayout shown = video;
  shown.frames = std::ssize(window.appended_indices);
  TokenLayout grid = implied_grid(shown, video.extra_after);
  grid.frames = window.appended_length;
  return grid;
}

/// Cuts the weights of the last appended frames down to those that the window has.
void keep_own_frames(std::vector<Tensor>& references, const ContextWindow& window) {
  int64_t first = window.appended_length;
  for (const Tensor& weights : references) {
    first -= weights.shape()[0];
  }
  if (first < 0) {
    fail("the references have more frames than the {} that are appended; correct their grid=",
         window.appended_length);
  }
  for (Tensor& weights : references) {
    const Shape shape = weights.shape();
    std::vector<int> frames = window.appended_indices;
    std::erase_if(frames, [&](int frame) { return frame < first || frame >= first + shape[0]; });
    const Tensor own(DType::kFloat32, {std::ssize(frames), shape[1], shape[2]});
    for (int64_t i = 0; i < std::ssize(frames); ++i) {
      own[i].copy_from(weights[frames[i] - first]);
    }
    weights = own;
    first += shape[0];
  }
}

/// Lays reference edits, in their order, over the last of the tokens that follow the grid. Their
/// masks and grids are those of the whole clip, of which a window has only some frames.
ConditionedSequence place_references(const std::vector<const Reference*>& references,
                                     const TokenLayout& video,
                                     const std::optional<ContextWindow>& window,
                                     std::vector<std::string>& notes) {
  const bool is_cut = window && !window->appended_indices.empty();
  ConditionedSequence sequence{video.tokens() - video.extra_after, video.extra_after};
  for (const Reference* reference : references) {
    if (!reference->edit.grid && references.size() > 1) {
      fail("give each of several references its grid=");
    }
    std::optional<TokenLayout> grid = reference->edit.grid;
    if (!grid)
      grid = is_cut ? implied_grid(video, *window) : implied_grid(video, video.extra_after);
    sequence.references.push_back(
        reference_weights(reference->edit.mask, *grid, reference->edit.strength, notes));
  }
  if (is_cut) keep_own_frames(sequence.references, *window);
  for (const Tensor& weights : sequence.references) {
    sequence.other -= weights.size();
  }
  if (sequence.other < 0) {
    fail(
        "the references have {} tokens, but only {} are appended to the video; correct their grid=",
        video.extra_after - sequence.other, video.extra_after);
  }
  return sequence;
}

/// The keys of a self-attention whose segments are known, or else null.
const std::vector<Segment>* named_keys(const Stage& layouts) {
  const auto found = layouts.segments.find(Stream::kSelf);
  return found == layouts.segments.end() ? nullptr : &found->second.keys;
}

bool is_reference(const Segment& segment) {
  return segment.name == kReferenceSegment && segment.tokens > 0;
}

Tensor weights_of_segment(const Edit& edit, int64_t tokens, const TokenLayout& video,
                          std::vector<std::string>& notes) {
  if (!edit.mask) return Tensor::full({tokens}, static_cast<float>(edit.strength));
  TokenLayout grid = edit.grid ? *edit.grid : implied_grid(video, tokens);
  if (grid.tokens() != tokens) {
    fail("the reference has {} tokens, and the grid {} has {}; correct its grid=", tokens,
         grid.describe(), grid.tokens());
  }
  grid.compression = video.compression;
  note_stretch("the mask", read_frame(*edit.mask, 0), grid, notes);
  return reference_weights(edit.mask, grid, edit.strength, notes);
}

/// A reference's place in the sequence, and the weight of each of its tokens.
struct Placed {
  const Reference* reference;
  int64_t first;
  Tensor weights;

  [[nodiscard]] int64_t end() const { return first + weights.size(); }
};

std::vector<Placed> place_in_segments(const std::vector<const Reference*>& references,
                                      const std::vector<Segment>& keys, const TokenLayout& video,
                                      std::vector<std::string>& notes) {
  const auto count = std::ranges::count_if(keys, is_reference);
  const bool is_for_all = references.size() == 1 && !references.front()->edit.mask;
  if (!is_for_all && std::ssize(references) != count) {
    fail("the model is shown {} references, so give as many edits, or one without a mask", count);
  }
  std::vector<Placed> placed;
  int64_t first = 0;
  for (const Segment& segment : keys) {
    if (is_reference(segment)) {
      const Reference* own = references[is_for_all ? 0 : placed.size()];
      placed.push_back({own, first, weights_of_segment(own->edit, segment.tokens, video, notes)});
    }
    first += segment.tokens;
  }
  return placed;
}

/// A pair of tokens has the product of their weights, except within one reference.
Tensor bias_of_segments(const std::vector<Placed>& placed, const std::vector<Segment>& keys,
                        DType dtype) {
  std::vector<float> weights(count_tokens(keys), 1);
  for (const Placed& one : placed) {
    std::ranges::copy(one.weights.values<const float>(), weights.begin() + one.first);
  }

  std::vector<float> logs(weights.size());
  std::ranges::transform(weights, logs.begin(), [&](float one) { return log_weight(one, dtype); });
  Tensor bias(dtype, {std::ssize(logs), std::ssize(logs)});
  const float lowest = log_weight(0, dtype);
  std::vector<float> row(logs.size());
  int64_t first = 0;
  for (const Segment& segment : keys) {
    for (int64_t query = first; query < first + segment.tokens; ++query) {
      std::ranges::transform(logs, row.begin(),
                             [&](float one) { return std::max(one + logs[query], lowest); });
      std::fill_n(row.begin() + first, segment.tokens, 0);
      store_floats(row, dtype, bias[query].data());
    }
    first += segment.tokens;
  }
  return bias;
}

/// `value` on the tokens from `first` to `end`, and 0 on the others.
Tensor stretch(int64_t tokens, int64_t first, int64_t end, float value = 1) {
  Tensor vector = Tensor::full({tokens}, 0);
  std::fill_n(vector.values<float>().begin() + first, end - first, value);
  return vector;
}

/// The logarithms of a reference's weights in its place, where the edit counts by `share`.
Tensor logarithms(const Placed& placed, int64_t tokens, float share) {
  Tensor vector = Tensor::full({tokens}, 0);
  std::ranges::transform(placed.weights.values<const float>(),
                         vector.values<float>().begin() + placed.first,
                         [&](float weight) { return std::log(std::lerp(1.0F, weight, share)); });
  return vector;
}

/// Between a reference and the tokens in `others`. With a time, there is a term for each level of
/// its gate, and the reference's own queries, which have no time, are left alone.
void add_weights(const Placed& placed, const Tensor& others, const std::optional<Tensor>& gate,
                 std::vector<BiasTerm>& terms) {
  const std::span<const float> weights = placed.weights.values<const float>();
  if (!all_finite(weights)) fail("a reference's weights hold NaN");
  if (std::ranges::all_of(weights, [](float weight) { return weight == 1; })) return;
  const int64_t tokens = others.size();
  if (!gate) {
    terms.push_back({0, {}, others, logarithms(placed, tokens, 1)});
    terms.push_back({0, {}, logarithms(placed, tokens, 1), others});
    return;
  }
  const std::span<const float> shares = gate->values<const float>();
  for (const float level : std::set(shares.begin(), shares.end())) {
    if (level == 0) continue;
    const Tensor queries(DType::kFloat32, {tokens});
    std::ranges::transform(shares, queries.values<float>().begin(),
                           [&](float share) { return share == level ? 1.0F : 0.0F; });
    terms.push_back({0, {}, queries, logarithms(placed, tokens, level)});
  }
}

/// In LTX-2, each group of appended tokens sees only itself and the generated ones.
void add_walls(const std::vector<int64_t>& edges, std::vector<BiasTerm>& terms) {
  for (size_t group = 0; edges.size() > 2 && group + 1 < edges.size(); ++group) {
    const Tensor keys = stretch(edges.back(), edges.front(), edges.back(), -kInfinity);
    const std::span<float> biases = keys.values<float>();
    std::fill(biases.begin() + edges[group], biases.begin() + edges[group + 1], 0.0F);
    terms.push_back({0, {}, stretch(edges.back(), edges[group], edges[group + 1]), keys});
  }
}

}  // namespace

Reference::Reference(Edit given)
    : edit(std::move(given)), stages(edit.stages, "stage"), gate(edit) {
  if (!(edit.strength >= 0 && std::isfinite(edit.strength))) {
    fail("strength={} must be 0 or more", edit.strength);
  }
}

bool has_references(const Stage& layouts) {
  if (!layouts.video) return false;
  const std::vector<Segment>* keys = named_keys(layouts);
  return keys != nullptr ? std::ranges::any_of(*keys, is_reference)
                         : layouts.video->extra_after > 0;
}

Tensor bias_of_references(const std::vector<const Reference*>& references, const Forward& forward,
                          DType dtype, std::vector<std::string>& notes) {
  const TokenLayout& video = forward.layouts.video.value();
  if (!std::ranges::all_of(references, [](const Reference* one) { return one->gate.is_open(); })) {
    fail("a reference that has a time has no such array; use reference_terms");
  }
  if (const std::vector<Segment>* keys = named_keys(forward.layouts)) {
    return bias_of_segments(place_in_segments(references, *keys, video, notes), *keys, dtype);
  }
  ConditionedSequence sequence = place_references(references, video, forward.window, notes);
  std::erase_if(sequence.references, [](const Tensor& weights) { return weights.size() == 0; });
  return sequence.bias(dtype);
}

std::vector<BiasTerm> terms_of_references(const std::vector<const Reference*>& references,
                                          const CallShape& call, const StepTracker& now,
                                          std::vector<std::string>& notes) {
  const Forward& forward = now.forward();
  const TokenLayout& video = forward.layouts.video.value();
  const int64_t tokens = video.tokens();
  if (call.keys != tokens) {
    fail("block {} has {} keys, and the layout that has the references {}", call.block, call.keys,
         tokens);
  }
  std::vector<BiasTerm> terms;
  const auto add = [&](const Placed& placed, const Tensor& others) {
    Gate& gate = placed.reference->gate;
    const auto shares = gate.is_open() ? std::nullopt : std::optional(gate.of(call, 0, now, notes));
    add_weights(placed, others, shares, terms);
  };
  if (const std::vector<Segment>* keys = named_keys(forward.layouts)) {
    for (const Placed& placed : place_in_segments(references, *keys, video, notes)) {
      const Tensor others = Tensor::full({tokens}, 1);
      std::fill_n(others.values<float>().begin() + placed.first, placed.weights.size(), 0.0F);
      add(placed, others);
    }
    return terms;
  }
  const ConditionedSequence sequence = place_references(references, video, forward.window, notes);
  std::vector<int64_t> edges = {sequence.generated, sequence.generated + sequence.other};
  for (size_t i = 0; i < references.size(); ++i) {
    const Placed placed{references[i], edges.back(), sequence.references[i]};
    add(placed, stretch(tokens, 0, sequence.generated));
    edges.push_back(placed.end());
  }
  sort_unique(edges);
  add_walls(edges, terms);
  return terms;
}

}  // namespace headscope
