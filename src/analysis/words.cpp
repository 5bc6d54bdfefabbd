#include "analysis/words.h"

#include "analysis/recompute.h"
#include "analysis/stored_maps.h"
#include "core/fail.h"
#include "core/numbers.h"
#include "core/text.h"
#include "store/arrays.h"
#include "store/json.h"

namespace headscope {
namespace {

using KeysByName = std::map<std::string, std::vector<int>>;

int64_t key_count(const HeadSet& set) {
  return set.heads().front().records.front()->keys;
}

/// The keys of the stream's probes, from the capture's settings.
KeysByName declared_probes(const HeadSet& set) {
  const Json info = parse_json(set.run().info);
  const Json::json_pointer path("/settings/probes");
  KeysByName declared;
  if (!info.contains(path)) return declared;
  const std::vector<Stream> streams = set.run().streams();
  for (const auto& [stream, probes] : info.at(path).items()) {
    for (const auto& [name, keys] : probes.items()) {
      try {
        if (parse_stream(stream, streams) != set.site().stream || !keys.is_string()) continue;
        declared[name] = IndexList(keys.get<std::string>(), "key").below(key_count(set));
      } catch (const UsageError&) {
        continue;  // An interrupted run may lack a stream that its settings name.
      }
    }
  }
  return declared;
}

/// Where a word's map comes from: a stored array, or else these keys of the kept heads.
struct WordSource {
  std::optional<std::string> array;
  std::vector<int> keys;
};

WordSource find_word(HeadSet& set, const Word& word, const KeysByName& declared) {
  if (word.tokens && !(*word.tokens == word.name && declared.contains(word.name))) {
    const std::vector<int> keys = IndexList(*word.tokens, "token").resolve(key_count(set));
    for (const auto& [name, probed] : declared) {
      const std::string array = arrays::kProbePrefix + name;
      if (probed == keys && has_stored_map(set, array)) return {array, {}};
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
    fail("{}, or with probes= for these tokens (its probes: {})", error.what(),
         describe_probes(set.run()));
  }
  static_cast<void>(set.narrow_to_tokens(Side::kKeys));
}

}  // namespace

Word parse_word(std::string_view text) {
  const auto is_list = [](std::string_view part) {
    const bool has_digit = part.find_first_of("0123456789") != std::string_view::npos;
    return has_digit && part.find_first_not_of("0123456789,- ") == std::string_view::npos;
  };
  text = trim(text);
  const size_t equals = text.rfind('=');
  if (equals != std::string_view::npos && is_list(text.substr(equals + 1))) {
    return {std::string(trim(text.substr(0, equals))), std::string(text.substr(equals + 1))};
  }
  return {std::string(text), is_list(text) ? std::optional<std::string>(text) : std::nullopt};
}

std::vector<Word> probed_words(const HeadSet& set) {
  std::vector<std::string> names = probe_names(set.run(), set.site().stream);
  KeysByName declared = declared_probes(set);
  std::stable_sort(names.begin(), names.end(), [&](const std::string& a, const std::string& b) {
    return declared[a] < declared[b];
  });
  std::vector<Word> words;
  for (const std::string& name : names) {
    words.push_back({name});
  }
  return words;
}

Tensor word_masses(HeadSet& set, const std::vector<Word>& words, const Execution& execution) {
  const KeysByName declared = declared_probes(set);
  std::vector<WordSource> sources;
  std::vector<std::vector<int>> key_sets;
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
  for (const std::vector<int>& keys : key_sets) {
    validate_indices(keys, key_count(set), "token");
  }

  const int64_t queries = set.narrow_to_tokens(Side::kQueries).count;
  Tensor masses(DType::kFloat32, {std::ssize(words) * set.size(), queries});
  for (int64_t i = 0; i < set.size(); ++i) {
    const Head& head = set.heads()[i];
    const Tensor computed = key_sets.empty()
                                ? Tensor()
                                : mass_on_keys(head, key_sets, part_of(execution, i, set.size()));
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
