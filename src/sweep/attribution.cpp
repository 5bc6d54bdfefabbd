// A seed's effects are one trial of a sweep's journal, with a score for each head and step.
#include "headscope/attribution.h"

#include <cmath>
#include <set>

#include "core/fail.h"
#include "core/numbers.h"
#include "core/text.h"
#include "sweep/effects.h"
#include "sweep/groups.h"
#include "sweep/journal.h"

namespace headscope {
namespace {

constexpr int kAllSteps = -1;
constexpr int kHighestNumber = 2047;  ///< Of a block or a head.

struct EffectKey {
  std::string stream;
  int block = 0;
  int head = 0;
  int step = kAllSteps;

  /// Such as "self 3:1", or "self 3:1 @4" for a step.
  [[nodiscard]] std::string text() const {
    const std::string whole = fmt::format("{} {}:{}", stream, block, head);
    return step == kAllSteps ? whole : fmt::format("{} @{}", whole, step);
  }

  [[nodiscard]] static EffectKey parse(std::string_view text) {
    const size_t space = std::min(text.find(' '), text.size());
    const auto numbers = parse_indices(text.substr(space), " :@");
    if (!numbers || numbers->size() < 2 ||
        std::max(numbers->at(0), numbers->at(1)) > kHighestNumber) {
      fail<FileError>("the journal has '{}' in place of a head", excerpt(text));
    }
    return {std::string(text.substr(0, space)), numbers->at(0), numbers->at(1),
            numbers->size() > 2 ? numbers->at(2) : kAllSteps};
  }
};

/// For each scored output, the sum of the gates' gradients under each probe.
using GradientSums = std::map<int, std::vector<double>>;

double mean_effect(const GradientSums& sums, bool is_signed) {
  double total = 0;
  for (const auto& [output, of_probes] : sums) {
    const double squares =
        std::inner_product(of_probes.begin(), of_probes.end(), of_probes.begin(), 0.0);
    total +=
        is_signed ? -of_probes.front() : std::sqrt(squares / static_cast<double>(of_probes.size()));
  }
  return total / static_cast<double>(sums.size());
}

Scores effects_of(const std::vector<GateGradients>& gradients, bool is_signed) {
  std::map<std::string, GradientSums> sums;
  for (const GateGradients& call : gradients) {
    const Shape& shape = call.values.shape();
    if (shape.size() != 2 || shape[0] < 1) fail("the gates' gradients must be [probes, heads]");
    for (int place = 0; place < shape[1]; ++place) {
      for (const int step : {kAllSteps, call.step}) {
        const EffectKey key{std::string(name_of(call.stream)), call.block, call.first_head + place,
                            step};
        std::vector<double>& of_probes = sums[key.text()][call.output];
        of_probes.resize(shape[0]);
        for (int64_t probe = 0; probe < shape[0]; ++probe) {
          of_probes[probe] += call.values.values<const float>({probe})[place];
        }
      }
    }
  }
  Scores effects;
  for (const auto& [key, of_outputs] : sums) {
    effects[key] = mean_effect(of_outputs, is_signed);
  }
  return effects;
}

double effect_in(const Scores& effects, const EffectKey& key) {
  const auto found = effects.find(key.text());
  return found == effects.end() ? kNaN : found->second;
}

void rank_effects(std::vector<AttributionResult::Row>& rows) {
  std::ranges::stable_sort(rows, std::greater(), [](const AttributionResult::Row& row) {
    return std::isnan(row.effect.mean) ? -1 : std::abs(row.effect.mean);
  });
}

}  // namespace

struct Attribution::State {
  [[nodiscard]] const Scores* effects(int64_t seed) const {
    const sweeping::Journal::Finished* finished = journal.find({"all", seed});
    return finished == nullptr ? nullptr : &finished->scores;
  }

  /// At a seed whose video is about to tip over, all slopes are huge, though no ablation does more
  /// than tip it. So each seed's changes in a stream are scaled to the mean size of all seeds'.
  [[nodiscard]] std::vector<double> seed_weights(const std::vector<EffectKey>& heads,
                                                 const std::string& stream) const {
    std::vector<double> sizes;
    for (const int64_t seed : options.seeds) {
      double& size = sizes.emplace_back();
      for (const EffectKey& head : heads) {
        if (head.stream == stream) size += std::fmax(effect_in(*effects(seed), head), 0);
      }
    }
    const double mean = sweeping::effect_of(sizes).mean;
    std::ranges::transform(sizes, sizes.begin(), [&](double size) {
      return options.is_signed || !(size > 0 && std::isfinite(mean)) ? 1 : mean / size;
    });
    return sizes;
  }

  [[nodiscard]] AttributionResult::Row row(const EffectKey& head, const std::vector<int>& steps,
                                           const std::vector<double>& weights) const {
    const auto over_seeds = [&](int step) {
      const EffectKey key{head.stream, head.block, head.head, step};
      std::vector<double> by_seed(weights.size());
      std::ranges::transform(
          options.seeds, weights, by_seed.begin(),
          [&](int64_t seed, double weight) { return weight * effect_in(*effects(seed), key); });
      return sweeping::effect_of(std::move(by_seed));
    };
    AttributionResult::Row row{stream_named(head.stream), head.block, head.head,
                               over_seeds(kAllSteps)};
    for (const int step : steps) {
      row.by_step.push_back(over_seeds(step).mean);
    }
    return row;
  }

  AttributionOptions options;
  sweeping::Journal journal;
};

Attribution::Attribution(AttributionOptions options) {
  Sweep::check({.targets = options.targets, .seeds = options.seeds, .journal = options.journal});
  sweeping::Journal journal(options.setting, options.journal, options.process);
  state_ = std::make_unique<State>(State{std::move(options), std::move(journal)});
}

Attribution::~Attribution() = default;

std::vector<int64_t> Attribution::pending() const {
  std::vector<int64_t> seeds = state_->options.seeds;
  std::erase_if(seeds, [&](int64_t seed) { return state_->effects(seed) != nullptr; });
  return seeds;
}

std::optional<int64_t> Attribution::seed_to_confirm() const {
  const auto& trials = state_->journal.trials();
  return trials.empty() ? std::nullopt : std::optional(trials.begin()->first.second);
}

void Attribution::add(int64_t seed, const std::vector<GateGradients>& gradients) {
  const Scores effects = effects_of(gradients, state_->options.is_signed);
  const Scores* known = state_->effects(seed);
  if (known == nullptr) return state_->journal.add({"all", seed}, {effects});
  std::array<std::vector<double>, 2> values;
  for (const auto& [key, effect] : *known) {
    values[0].push_back(effect);
    values[1].push_back(effects.contains(key) ? effects.at(key) : kNaN);
  }
  const double distance = sweeping::relative_distance(values[0], values[1]);
  sweeping::check_distance(distance, fmt::format("the effect of the heads at seed {}", seed));
}

std::string Attribution::share() const {
  return state_->journal.text();
}

void Attribution::adopt(std::string_view shared) {
  state_->journal.merge(shared, "what another process sent");
}

void Attribution::tidy() const {
  state_->journal.remove_parts();
}

AttributionResult Attribution::result() const {
  const AttributionOptions& options = state_->options;
  if (const size_t count = pending().size()) fail("{} seeds are still to be run", count);
  AttributionResult result{.is_signed = options.is_signed};
  std::vector<EffectKey> heads;
  sweeping::HeadCounts counts;
  for (const auto& [text, effect] : *state_->effects(options.seeds.front())) {
    const EffectKey key = EffectKey::parse(text);
    key.step == kAllSteps ? heads.push_back(key) : result.steps.push_back(key.step);
    counts[key.block] = std::max(counts[key.block], key.head + 1);
  }
  if (heads.empty())
    fail<FileError>("the journal has no head's effect at seed {}", options.seeds[0]);
  sort_unique(result.steps);
  std::ranges::stable_sort(heads, {},
                           [](const EffectKey& key) { return BlockHead(key.block, key.head); });

  const SweepOptions asked{.targets = options.targets, .block_lists = options.block_lists};
  const HeadGroup chosen =
      sweeping::joined(sweeping::candidate_groups(asked, sweeping::heads_to_try(asked, counts)));
  std::map<std::string, std::vector<double>> weights;
  for (const EffectKey& key : heads) {
    if (!std::ranges::binary_search(chosen, BlockHead(key.block, key.head))) continue;
    if (!weights.contains(key.stream))
      weights[key.stream] = state_->seed_weights(heads, key.stream);
    result.rows.push_back(state_->row(key, result.steps, weights[key.stream]));
  }
  rank_effects(result.rows);

  const size_t seeds = options.seeds.size();
  result.remarks.caption =
      fmt::format("{}; {} seed{}", options.setting, seeds, seeds == 1 ? "" : "s");
  result.remarks.block_lists = options.block_lists;
  const auto is_lacking = [](const AttributionResult::Row& row) {
    return std::isnan(row.effect.mean);
  };
  if (const auto lacking = std::ranges::count_if(result.rows, is_lacking); lacking > 0) {
    result.remarks.notes.push_back(fmt::format(
        "{} effects are not finite, and come last; float16 may have overflowed", lacking));
  }
  return result;
}

std::vector<Stream> AttributionResult::streams() const {
  std::set<Stream> found;
  for (const Row& row : rows) {
    found.insert(row.stream);
  }
  return {found.begin(), found.end()};
}

Table AttributionResult::table() const {
  const int first = streams().size() > 1 ? 0 : 1;
  const std::vector<std::string> columns = {"stream", "block", "head", "effect", "spread"};
  std::vector<std::vector<Cell>> cells;
  for (const Row& row : rows) {
    const std::vector<Cell> line = {std::string(name_of(row.stream)), int64_t{row.block},
                                    int64_t{row.head}, row.effect.mean, row.effect.spread};
    cells.emplace_back(line.begin() + first, line.end());
  }
  return with_block_names(Table::of({columns.begin() + first, columns.end()}, cells),
                          remarks.block_lists);
}

AttributionResult AttributionResult::part(const std::optional<std::string>& stream,
                                          std::optional<int> step) const {
  if (rows.empty()) fail("no head has an effect, so there is no part");
  const std::vector<Stream> chosen =
      stream ? parse_streams(*stream, streams()) : std::vector{streams().at(0)};
  if (chosen.size() != 1) fail("stream='{}' names several; give one", excerpt(stream.value_or("")));
  AttributionResult part = *this;
  std::erase_if(part.rows, [&](const Row& row) { return row.stream != chosen.front(); });
  if (streams().size() > 1) part.remarks.caption += fmt::format("; of {}", name_of(chosen.front()));
  if (!step) return part;

  const std::optional<int64_t> place = index_of(steps, *step);
  if (!place) fail("step {} has no effects; choose from {}", *step, format_indices(steps));
  for (Row& row : part.rows) {
    row.effect = {row.by_step[*place], kNaN};
  }
  rank_effects(part.rows);
  part.remarks.caption += fmt::format("; at step {}", *step);
  return part;
}

void add_estimates(const AttributionResult& estimates, SweepResult& result) {
  std::map<BlockHead, double> estimate_of;
  for (const AttributionResult::Row& row : estimates.rows) {
    estimate_of[{row.block, row.head}] = row.effect.mean;
  }
  std::map<BlockHead, double> tried;
  for (SweepResult::Row& row : result.rows) {
    row.estimate = estimate_of.at(row.heads.front());
    tried[row.heads.front()] = row.effect.mean;
    if (row.controls.size() == 1) tried.emplace(row.controls.front().front(), row.control.mean);
  }
  std::array<std::vector<double>, 2> pairs;
  for (const auto& [head, score] : tried) {
    if (!estimate_of.contains(head) || std::isnan(score + estimate_of.at(head))) continue;
    pairs[0].push_back(estimate_of.at(head));
    pairs[1].push_back(score);
  }
  result.agreement = sweeping::rank_correlation(pairs[0], pairs[1]);
  result.remarks.caption += fmt::format(
      "\nThe best {} of {} estimates. Over the {} heads that were tried, their rank correlation "
      "with the scores is {:.2f}",
      result.rows.size(), estimates.rows.size(), pairs[0].size(), *result.agreement);
}

}  // namespace headscope
