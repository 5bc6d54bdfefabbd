#include "steer/kinds/route.h"

#include <algorithm>

#include "core/numbers.h"
#include "core/text.h"
#include "store/segments.h"

namespace headscope::kinds {
namespace {

const std::vector<Segment>* declared_keys(const Stage& layouts, Stream stream) {
  const auto found = layouts.segments.find(stream);
  const bool is_known = found != layouts.segments.end() && !found->second.keys.empty();
  return is_known ? &found->second.keys : nullptr;
}

/// Without segments, a text attention's keys are all text, and appended tokens are references.
std::vector<int> keys_named(std::string_view name, const Stage& layouts, Stream stream,
                            int64_t count) {
  if (const auto* declared = declared_keys(layouts, stream)) return tokens_named(*declared, name);
  if (contains(std::array{Stream::kVideoText, Stream::kAudioText, Stream::kCross}, stream)) {
    return all_indices(name == kTextSegment ? count : 0);
  }
  if (name != kReferenceSegment || !is_video_self_attention(stream) || !layouts.video) return {};
  const TokenLayout& video = *layouts.video;
  const std::vector<Segment> implied = {{"video", video.tokens() - video.extra_after},
                                        {std::string(name), video.extra_after}};
  return tokens_named(implied, name);
}

}  // namespace

Route::Route(const Edit& edit, EditScope& scope)
    : segment(edit.keys.empty() ? kTextSegment : edit.keys),
      words(edit.words.empty() ? "the phrase" : "'" + excerpt(edit.words) + "'"),
      weight(edit.weight),
      outside(edit.outside) {
  if (edit.tokens.empty() == edit.keys.empty()) {
    fail("a route takes either tokens= of the prompt, or keys= with a segment's name");
  }
  if (!edit.tokens.empty()) tokens.emplace(edit.tokens, "token");
  require_finite(edit, weight + outside);
  if (std::min(weight, outside) < 0) fail("weight= and outside= must not be negative");
  if (outside != 1 && !edit.zone && !edit.frames && !edit.seconds) {
    fail("outside= needs a zone=, frames= or seconds= to be outside of");
  }
  if (!edit.passes) {
    scope.passes = {Pass::kCond, Pass::kPerturbed, Pass::kIsolated, Pass::kNoReference};
  }
}

std::vector<Stream> Route::streams_of(const Edit& edit, const std::vector<Stream>& all) {
  if (edit.stream != Edit().stream) return parse_streams(edit.stream, all);
  std::vector<Stream> streams = all;
  std::erase_if(streams, is_cross_modal);
  std::erase(streams, Stream::kAudioSelf);
  if (!edit.keys.empty() && edit.keys != kTextSegment) std::erase(streams, Stream::kAudioText);
  return streams;
}

bool Route::suits(const Stage& layouts, Stream stream) const {
  if (const auto* declared = declared_keys(layouts, stream)) {
    const auto is_it = [&](const Segment& one) { return one.name == segment && one.tokens > 0; };
    return std::ranges::any_of(*declared, is_it);
  }
  return !keys_named(segment, layouts, stream, 1).empty();
}

std::vector<int> Route::keys_in(const Stage& layouts, const CallShape& call) const {
  std::vector<int> named = keys_named(segment, layouts, call.stream, call.keys);
  const auto* declared = declared_keys(layouts, call.stream);
  if (named.back() >= call.keys || (declared != nullptr && count_tokens(*declared) != call.keys)) {
    fail("block {} has {} keys in {}, which its layout does not describe; give steer segments=",
         call.block, call.keys, name_of(call.stream));
  }
  if (!tokens) return named;
  std::vector<int> keys;
  try {
    keys = tokens->resolve(std::ssize(named));
  } catch (const UsageError&) {
    fail(
        "{} does not lie within the {} tokens of the prompt that the model was given; its length "
        "limit may have cut that short, or it is another prompt",
        words, named.size());
  }
  std::ranges::transform(keys, keys.begin(), [&](int token) { return named[token]; });
  return keys;
}

void Route::add_actions(ChosenHeads& heads) const {
  const CallShape& call = heads.call;
  const Action& chosen = heads.action;
  const std::vector<int> keys = keys_in(*heads.now.layouts_of(call, chosen.row), call);
  BiasTerm term{chosen.row, chosen.heads, Tensor::full({heads.slice.count}, 1),
                Tensor::full({call.keys}, 0)};
  if (chosen.gate) term.queries.copy_from(*chosen.gate);
  const std::span<float> queries = term.queries.values<float>();
  for (const int key : keys) {
    term.keys.values<float>()[key] = 1;
    // In a joint sequence the phrase's own tokens are queries too, and must go on seeing each
    // other.
    const int64_t own = key - heads.slice.first;
    if (is_self_attention(call.stream) && own >= 0 && own < std::ssize(queries)) queries[own] = 1;
  }
  for (float& value : queries) {
    value = static_cast<float>(std::log(std::lerp(outside, weight, static_cast<double>(value))));
  }
  if (std::ranges::any_of(queries, [](float bias) { return bias != 0; })) {
    heads.plan.routes.push_back(std::move(term));
  }
}

}  // namespace headscope::kinds
