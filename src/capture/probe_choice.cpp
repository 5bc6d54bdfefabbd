#include "capture/probe_choice.h"

#include "core/fail.h"
#include "core/numbers.h"
#include "core/text.h"
#include "store/arrays.h"
#include "store/json.h"
#include "store/segments.h"

namespace headscope {
namespace {

/// The keys of the self-attention, if they are both the grid and text.
const std::vector<Segment>* joint_keys(const Stage& layouts) {
  const auto found = layouts.segments.find(Stream::kSelf);
  return found != layouts.segments.end() && is_joint(found->second.keys) ? &found->second.keys
                                                                         : nullptr;
}

bool lies_within(const IndexList& tokens, int64_t count) {
  try {
    return !tokens.resolve(count).empty();
  } catch (const UsageError&) {
    return false;
  }
}

}  // namespace

ProbeChoice::ProbeChoice(const std::map<std::string, Probes>& given,
                         const std::vector<Stream>& streams) {
  for (const auto& [stream, sets] : given) {
    for (const auto& [name, keys] : sets) {
      if (!is_utf8(name)) fail("the name of the probe {} is not UTF-8", excerpt(dump_json(name)));
    }
    const std::string plain(trim(normalize_typed(stream)));
    if (plain == kTextSegment) {
      add_words(sets);
      continue;
    }
    if (plain == "ca") words_.insert(sets.begin(), sets.end());
    by_stream_[parse_stream(stream, streams)].insert(sets.begin(), sets.end());
  }
}

void ProbeChoice::add_words(const Probes& words) {
  words_.insert(words.begin(), words.end());
  for (const Stream on_text : {Stream::kVideoText, Stream::kCross}) {
    by_stream_[on_text].insert(words.begin(), words.end());
  }
}

std::vector<std::string> ProbeChoice::begin_forward(const Forward& forward) {
  const std::vector<Segment>* keys = joint_keys(forward.layouts);
  is_joint_ = keys != nullptr;
  if (!is_joint_ || !contains(forward.passes, Pass::kCond)) return {};
  const std::vector<int> text = tokens_named(*keys, kTextSegment);
  std::vector<std::string> warnings;
  for (const auto& [name, tokens] : words_) {
    if (lies_within(tokens, std::ssize(text))) continue;
    warnings.push_back(fmt::format("the probe '{}' names tokens {}, but the prompt has only {}",
                                   excerpt(name), excerpt(tokens.text()), text.size()));
  }
  const auto own = by_stream_.find(Stream::kSelf);
  if (own == by_stream_.end() || keys->front().name != kGridSegment) return warnings;
  for (const auto& [name, tokens] : own->second) {
    if (!lies_within(tokens, std::min<int64_t>(text.front(), std::ssize(text)))) continue;
    warnings.push_back(
        fmt::format("the probe '{}' counts from the start of the sequence, where the video lies; "
                    "to count in the prompt, put it under 'text'",
                    excerpt(name)));
  }
  return warnings;
}

int64_t ProbeChoice::count_on(Stream stream) const {
  const auto own = by_stream_.find(stream);
  return (own == by_stream_.end() ? 0 : std::ssize(own->second)) +
         (stream == Stream::kSelf && is_joint_ ? std::ssize(words_) : 0);
}

Probes ProbeChoice::on(const CallShape& call, const Stage& layouts) const {
  const auto own = by_stream_.find(call.stream);
  Probes probes = own == by_stream_.end() ? Probes() : own->second;
  if (call.stream != Stream::kSelf || words_.empty()) return probes;
  const std::vector<Segment>* keys = joint_keys(layouts);
  if (keys == nullptr || count_tokens(*keys) != call.keys) return probes;
  const std::vector<int> text = tokens_named(*keys, kTextSegment);
  for (const auto& [name, tokens] : words_) {
    std::vector<int> found = tokens.below(std::ssize(text));
    std::ranges::transform(found, found.begin(), [&](int token) { return text[token]; });
    if (!found.empty()) probes.emplace(name, IndexList(format_indices(found), "key"));
  }
  return probes;
}

std::vector<std::string> ProbeChoice::unrecorded_words(const Run& run) const {
  std::vector<std::string> names;
  for (const auto& [name, tokens] : words_) {
    const std::string array = arrays::kProbePrefix + name;
    const auto has_it = [&](const auto& entry) {
      return entry.second.find(array) || entry.second.find(arrays::kMeanPrefix + array);
    };
    if (std::ranges::none_of(run.records, has_it)) names.push_back(excerpt(name));
  }
  return names;
}

}  // namespace headscope
