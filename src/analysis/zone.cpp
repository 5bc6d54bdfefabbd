#include "headscope/zone.h"

#include "analysis/ranking.h"
#include "analysis/recompute.h"
#include "analysis/stored_maps.h"
#include "analysis/window_zone.h"
#include "analysis/words.h"
#include "analysis/zone_ratio.h"
#include "core/choice.h"
#include "store/arrays.h"

namespace headscope {
namespace {

std::vector<Stream> preferred_streams(const ZoneOptions& options, const std::string& mode) {
  if (options.word) return kWordStreams;
  if (mode == "key_mass") return {Stream::kVideoSelf, Stream::kVideoToAudio};
  return {};
}

/// For each head: the ratio of one of its stored maps.
std::vector<double> stored_ratios(HeadSet& set, const std::string& name, const Zone& zone,
                                  const Execution& execution) {
  narrow_to_map(set, name);
  std::vector<double> ratios(set.size());
  for_each_index(set.size(), execution, [&](int64_t i) {
    const Tensor map = stored_map(set, set.heads()[i], name);
    ratios[i] = name == arrays::kKeyMap ? key_ratio(map, zone) : query_ratio(map, zone);
  });
  return ratios;
}

std::vector<double> word_ratios(HeadSet& set, const std::string& word, const Zone& zone,
                                const Execution& execution) {
  const Tensor masses = word_masses(set, {parse_word(word)}, execution);
  std::vector<double> ratios;
  for (int64_t i = 0; i < set.size(); ++i) {
    ratios.push_back(query_ratio(masses[i], zone));
  }
  return ratios;
}

std::vector<double> within_ratios(HeadSet& set, const Zone& zone, const Execution& execution) {
  require_kept(set);
  std::vector<double> ratios;
  for (int64_t i = 0; i < set.size(); ++i) {
    const Tensor row = mean_row(set.heads()[i], zone.tokens, part_of(execution, i, set.size()));
    ratios.push_back(key_ratio(row, zone));
  }
  return ratios;
}

/// May narrow the set to the heads that have what the mode needs.
std::vector<double> ratios_of(HeadSet& set, const std::string& mode,
                              const std::optional<std::string>& word, const Zone& zone,
                              const Execution& execution) {
  if (mode == "within") return within_ratios(set, zone, execution);
  if (mode == "key_mass") return stored_ratios(set, arrays::kKeyMap, zone, execution);
  if (mode == "both") narrow_to_map(set, arrays::kKeyMap);
  std::vector<double> ratios = word ? word_ratios(set, *word, zone, execution)
                                    : stored_ratios(set, arrays::kQueryMap, zone, execution);
  if (mode == "both") {
    const std::vector<double> others = stored_ratios(set, arrays::kKeyMap, zone, execution);
    std::transform(ratios.begin(), ratios.end(), others.begin(), ratios.begin(),
                   [](double a, double b) { return (a + b) / 2; });
  }
  return ratios;
}

}  // namespace

Table ZoneRanking::table(std::optional<int> top) const {
  const Table table = {{"block", "head", "ratio"},
                       top_count(top, std::ssize(ratios)),
                       [ratios = ratios](int64_t index) -> std::vector<Cell> {
                         const HeadValue& row = ratios.at(index);
                         return {int64_t{row.block}, int64_t{row.head}, row.value};
                       }};
  return with_block_names(table, remarks.block_lists);
}

ZoneRanking rank_zone(const Run& run, const ZoneMask& mask, const ZoneOptions& options,
                      const Selection& selection, const Execution& execution) {
  const std::string mode =
      parse_choice("mode", options.mode, {"key_mass", "query_mass", "both", "within"});
  if (options.word && (mode == "key_mass" || mode == "within")) {
    fail("a word counts where its queries are, so it needs mode='query_mass'");
  }
  HeadSet set = heads_for_zone(run, mask, options.word ? on_words(run, selection) : selection,
                               preferred_streams(options, mode));
  const std::string purpose = "the mode " + mode;
  TokenLayout layout;
  if (mode != "query_mass") layout = set.narrow_to_grid(Side::kKeys, purpose);
  if (mode != "key_mass") layout = set.narrow_to_grid(Side::kQueries, purpose);

  ZoneRanking ranking{.mode = mode, .zone = zone_of(set, mask, layout)};
  const std::vector<double> ratios = ratios_of(set, mode, options.word, ranking.zone, execution);
  const NanHeads unranked = set.unranked_heads();
  for (int64_t i = 0; i < set.size(); ++i) {
    const Head& head = set.heads()[i];
    if (unranked.contains(head.block, head.number)) continue;
    ranking.ratios.push_back({head.block, head.number, ratios[i]});
  }
  rank_heads(ranking.ratios, [](const HeadValue& row) { return row.value; });

  ranking.remarks = set.remarks();
  std::vector<std::string>& notes = ranking.remarks.notes;
  notes.insert(notes.end(), ranking.zone.notes.begin(), ranking.zone.notes.end());
  note_shifting(set, notes);
  if (options.word) ranking.remarks.caption += ", word " + excerpt(parse_word(*options.word).name);
  if (!mask.aggregate_time) ranking.remarks.caption += ", frame 0";
  if (run.sample && std::isnan(ranking.ratios.front().value)) {
    notes.emplace_back("no sampled query lies in the zone; enlarge it, or raise capture's sample=");
  }
  return ranking;
}

}  // namespace headscope
