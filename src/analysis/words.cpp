#include "analysis/words.h"

#include "analysis/recompute.h"
#include "analysis/stored_maps.h"
#include "core/fail.h"
#include "core/not_captured.h"
#include "core/numbers.h"
#include "core/text.h"
#include "store/arrays.h"
#include "store/json.h"

namespace headscope {
namespace {

/// Some keys of the set's records.
struct WordKeys {
  std::vector<int> tokens;
  bool are_in_text = false;  ///< Then they count from the start of each record's prompt.

  [[nodiscard]] std::vector<int> in(const Record& record) const {
    if (!are_in_text) return tokens;
    const std::vector<int> text = joint_text_keys(record);
    std::vector<int> keys;
    for (const int token : tokens) {
      if (token < std::ssize(text)) keys.push_back(text[token]);
    }
    return keys;
  }
};

using KeysByName = std::map<std::string, WordKeys>;

const Record& last_record(const HeadSet& set) {
  return *set.heads().back().records.back();
}

bool are_same_keys(const WordKeys& a, const WordKeys& b, const HeadSet& set) {
  return std::ranges::all_of(set.heads().back().records,
                             [&](const Record* record) { return a.in(*record) == b.in(*record); });
}

/// The keys of the stream's probes, from the capture's settings.
KeysByName declared_probes(const HeadSet& set) {
  const Json info = parse_json(set.run().info);
  const Json::json_pointer path("/settings/probes");
  KeysByName declared;
  if (!info.contains(path)) return declared;
  const int64_t text_length = joint_text_length(set);
  for (const auto& [stream, probes] : info.at(path).items()) {
    const bool in_text = text_length > 0 && asks_for_text(stream);
    for (const auto& [name, keys] : probes.items()) {
      try {
        const std::string own = on_words(set.run(), {.stream = stream}).stream.value();
        const bool is_here = in_text || parse_stream(own, set.run().streams()) == set.site().stream;
        if (!is_here || !keys.is_string()) continue;
        const IndexList tokens(keys.get<std::string>(), "key");
        declared[name] = {tokens.below(in_text ? text_length : last_record(set).keys), in_text};
      } catch (const UsageError&) {
        continue;  // An interrupted run may lack a stream that its settings name.
      }
    }
  }
  return declared;
}

/// In a joint sequence, numbers count from the start of the prompt, unless they are too high.
WordKeys keys_of(HeadSet& set, const std::string& text) {
  const IndexList tokens(text, "token");
  std::vector<int> keys = tokens.resolve(last_record(set).keys);
  const int64_t length = joint_text_length(set);
  if (length == 0) return {keys};
  const auto is_past = [&](int key) { return key >= length && tokens.names(key); };
  if (keys.front() < length && std::ranges::none_of(keys, is_past)) {
    return {tokens.below(length), true};
  }
  set.add_note(
      fmt::format("the prompt has {} tokens, so {} is counted from the start of the whole sequence",
                  length, excerpt(tokens.text())));
  return {keys};
}

/// Where a word's map comes from: a stored array, or else these keys of the kept heads.
struct WordSource {
  std::optional<std::string> array;
  WordKeys keys;
};

WordSource find_word(HeadSet& set, const Word& word, const KeysByName& declared) {
  if (word.tokens && !(*word.tokens == word.name && declared.contains(word.name))) {
    const WordKeys keys = keys_of(set, *word.tokens);
    for (const auto& [name, probed] : declared) {
      const std::string array = arrays::kProbePrefix + name;
      if (are_same_keys(probed, keys, set) && has_stored_map(set, array)) return {array, {}};
    }
    return {std::nullopt, keys};
  }
  const std::string array = arrays::kProbePrefix + word.name;
  const auto keys = declared.find(word.name);
  // A probe kept as a mean has no single step, but kept q and k do.
  if (!has_stored_map(set, array) && keys != declared.end() && narrow_to_kept(set)) {
    return {std::nullopt, keys->second};
  }
  require_stored_map(set, array);
  return {array, {}};
}

void require_kept_for_words(HeadSet& set) {
  try {
    require_kept(set);
  } catch (const UsageError& error) {
    fail<NotCaptured>("{}, or with probes= for these tokens (its probes: {})", error.what(),
                      describe_probes(set.run()));
  }
  static_cast<void>(set.narrow_to_tokens(Side::kKeys));
}

}  // namespace

bool asks_for_text(const std::optional<std::string>& stream) {
  const std::string plain = normalize_typed(stream.value_or(""));
  return trim(plain) == kTextSegment || trim(plain) == "ca";
}

Selection on_words(const Run& run, Selection selection) {
  if (!asks_for_text(selection.stream)) return selection;
  const std::vector<Stream> held = run.streams();
  const bool has_cross = contains(held, Stream::kVideoText) || contains(held, Stream::kCross);
  const auto is_joint = [](const auto& entry) { return !joint_text_keys(entry.second).empty(); };
  selection.stream = !has_cross && std::ranges::any_of(run.records, is_joint) ? "sa" : "ca";
  return selection;
}

int64_t joint_text_length(const HeadSet& set) {
  int64_t length = 0;
  for (const Head& head : set.heads()) {
    for (const Record* record : head.records) {
      length = std::max<int64_t>(length, std::ssize(joint_text_keys(*record)));
    }
    if (length > 0) break;  // All heads that see the prompt see the same.
  }
  return length;
}

Word parse_word(std::string_view text) {
  const auto is_list = [](std::string_view typed) {
    const std::string plain = plain_punctuation(typed);
    const bool has_digit = plain.find_first_of("0123456789") != std::string::npos;
    return has_digit && plain.find_first_not_of("0123456789,-~[] ") == std::string::npos;
  };
  text = trim(text);
  for (const std::string_view sign : {"=", "＝"}) {
    const size_t equals = text.rfind(sign);
    if (equals == std::string_view::npos) continue;
    const std::string tokens(text.substr(equals + sign.size()));
    if (is_list(tokens)) return {std::string(trim(text.substr(0, equals))), tokens};
  }
  return {std::string(text), is_list(text) ? std::optional<std::string>(text) : std::nullopt};
}

std::vector<Word> probed_words(const HeadSet& set) {
  std::vector<std::string> names = probe_names(set.run(), set.site().stream);
  KeysByName declared = declared_probes(set);
  std::stable_sort(names.begin(), names.end(), [&](const std::string& a, const std::string& b) {
    return declared[a].in(last_record(set)) < declared[b].in(last_record(set));
  });
  std::vector<Word> words;
  for (const std::string& name : names) {
    words.push_back({name});
  }
  return words;
}

Tensor word_masses(HeadSet& set, const std::vector<Word>& words, const Execution& execution) {
  if (joint_text_length(set) > 0) {
    const auto has_text = [](const Record& record, int) {
      return !joint_text_keys(record).empty();
    };
    static_cast<void>(set.narrow(has_text, "the prompt"));
  }
  const KeysByName declared = declared_probes(set);
  std::vector<WordSource> sources;
  std::vector<WordKeys> key_sets;
  for (const Word& word : words) {
    sources.push_back(find_word(set, word, declared));
    if (!sources.back().array) key_sets.push_back(sources.back().keys);
  }
  const int64_t all_heads = set.size();
  if (!key_sets.empty()) require_kept_for_words(set);
  if (key_sets.size() < words.size() && set.size() < all_heads) {
    set.add_note(fmt::format("some words have no probe, so all are taken from the {} kept heads",
                             set.size()));
  }
  const auto sets_of = [&](const Record& record) {
    KeySets sets;
    for (const WordKeys& keys : key_sets) {
      validate_indices(sets.emplace_back(keys.in(record)), record.keys, "token");
    }
    return sets;
  };

  const int64_t queries = set.narrow_to_tokens(Side::kQueries).count;
  Tensor masses(DType::kFloat32, {std::ssize(words) * set.size(), queries});
  for (int64_t i = 0; i < set.size(); ++i) {
    const Head& head = set.heads()[i];
    const Tensor computed = key_sets.empty()
                                ? Tensor()
                                : mass_on_keys(head, sets_of, part_of(execution, i, set.size()));
    int64_t next_computed = 0;
    for (int64_t word = 0; word < std::ssize(words); ++word) {
      const std::optional<std::string>& array = sources[word].array;
      masses[word * set.size() + i].copy_from(array ? stored_map(set, head, *array)
                                                    : computed[next_computed++]);
    }
  }
  return masses;
}

}  // namespace headscope
