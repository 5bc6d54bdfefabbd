#include "headscope/sweep.h"

#include <cmath>
#include <set>

#include "analysis/ranking.h"
#include "core/choice.h"
#include "sweep/effects.h"
#include "sweep/groups.h"
#include "sweep/journal.h"

namespace headscope {
namespace {

using sweeping::effect_of;
using sweeping::Journal;
using sweeping::name_of_group;
using sweeping::relative_distance;

/// How far rounding may put a result from the journal's.
constexpr double kUnremarkableDrift = 1e-3;

std::string score_named(const std::string& text) {
  return parse_choice("score", text, {"overall", "motion", "inside", "outside", "own"});
}

void rank_rows(std::vector<SweepResult::Row>& rows) {
  std::ranges::stable_sort(rows, [](const SweepResult::Row& a, const SweepResult::Row& b) {
    return !std::isnan(a.effect.mean) && !(a.effect.mean <= b.effect.mean);
  });
}

}  // namespace

struct Sweep::State {
  using Plan = std::map<HeadGroup, std::vector<HeadGroup>>;

  /// Candidates with their controls.
  [[nodiscard]] Plan plan(const std::vector<HeadGroup>& groups) const {
    return sweeping::draw_controls(groups, model, options.controls, options.control_seed);
  }

  /// Each group that a plan must run, once.
  [[nodiscard]] static std::vector<HeadGroup> groups_in(const Plan& plan) {
    std::vector<HeadGroup> groups;
    for (const auto& [group, controls] : plan) {
      groups.push_back(group);
      groups.insert(groups.end(), controls.begin(), controls.end());
    }
    sort_unique(groups);
    return groups;
  }

  [[nodiscard]] std::vector<HeadGroup> blocks() const {
    if (!options.best_blocks) return {};
    return sweeping::split_by_block(sweeping::joined(candidates));
  }

  [[nodiscard]] std::vector<Trial> trials_of(const std::vector<HeadGroup>& groups) const {
    std::vector<Trial> trials = {{"", options.seeds.front()}};
    for (const int64_t seed : options.seeds) {
      for (const HeadGroup& group : groups) {
        trials.push_back({name_of_group(group), seed});
      }
    }
    return trials;
  }

  [[nodiscard]] std::vector<Trial> missing(const std::vector<HeadGroup>& groups) const {
    std::vector<Trial> trials = trials_of(groups);
    std::erase_if(trials, [&](const Trial& trial) {
      const Journal::Finished* finished = journal.find(trial);
      return finished != nullptr && finished->scores.contains(options.score);
    });
    return trials;
  }

  /// The mean of some groups, at each seed.
  [[nodiscard]] SweepResult::Effect effect(const std::vector<HeadGroup>& groups,
                                           const std::string& score) const {
    std::vector<double> by_seed;
    for (const int64_t seed : options.seeds) {
      double sum = 0;
      for (const HeadGroup& group : groups) {
        const Scores& scores = journal.find({name_of_group(group), seed})->scores;
        sum += scores.contains(score) ? scores.at(score) : kNaN;
      }
      by_seed.push_back(sum / static_cast<double>(groups.size()));
    }
    return effect_of(std::move(by_seed));
  }

  [[nodiscard]] SweepResult::Row row(const HeadGroup& group) const {
    SweepResult::Row row{.heads = group, .effect = effect({group}, options.score)};
    for (const auto& [name, value] :
         journal.find({name_of_group(group), options.seeds.front()})->scores) {
      row.means[name] = effect({group}, name).mean;
    }
    return row;
  }

  [[nodiscard]] std::vector<SweepResult::Row> ranked_blocks() const {
    std::vector<SweepResult::Row> rows;
    for (const HeadGroup& block : blocks()) {
      rows.push_back(row(block));
    }
    rank_rows(rows);
    return rows;
  }

  /// The blocks must have been tried.
  [[nodiscard]] std::vector<HeadGroup> finalists() const {
    if (!options.best_blocks) return candidates;
    std::vector<SweepResult::Row> best = ranked_blocks();
    best.resize(std::min<size_t>(*options.best_blocks, best.size()));
    std::vector<HeadGroup> groups;
    for (const SweepResult::Row& block : best) {
      for (const BlockHead& head : block.heads) {
        groups.push_back({head});
      }
    }
    sort_unique(groups);
    return groups;
  }

  void count_forwards(std::vector<HeadGroup> tried, SweepResult& result) const {
    sort_unique(tried);
    for (const Trial& trial : trials_of(tried)) {
      result.forwards += journal.find(trial)->forwards;
    }
    const auto groups = std::ssize(groups_in(plan(candidates)));
    for (const int64_t seed : options.seeds) {
      const Journal::Plain* plain = journal.find_plain(seed);
      if (plain == nullptr) continue;
      result.forwards += plain->forwards;
      const int64_t plain_runs = seed == options.seeds.front() ? 2 : 1;
      result.exhaustive_forwards += (groups + plain_runs) * plain->forwards;
    }
  }

  /// How far two plain runs of one seed were apart.
  [[nodiscard]] double noise() const {
    const Journal::Finished* repeat = journal.find({"", options.seeds.front()});
    return repeat != nullptr && repeat->scores.contains("overall") ? repeat->scores.at("overall")
                                                                   : 0;
  }

  void check_drift(double distance, const std::string& what) {
    sweeping::check_distance(distance, what);
    drift = std::max(drift, distance);
  }

  void check_plain(int64_t seed, const std::vector<double>& sketch) {
    if (const Journal::Plain* known = journal.find_plain(seed)) {
      check_drift(relative_distance(known->sketch, sketch),
                  fmt::format("the plain output of seed {}", seed));
    }
  }

  void add_notes(SweepResult& result) const {
    std::vector<std::string>& notes = result.remarks.notes;
    if (drift > kUnremarkableDrift) {
      notes.push_back(fmt::format(
          "a result is about {:.2g}% off what an earlier call or another process got; if the "
          "prompt or the model changed, start a new journal",
          100 * drift));
    }
    const auto strays = std::ranges::count_if(result.rows, [](const SweepResult::Row& row) {
      const auto block = &BlockHead::first;
      return !std::ranges::equal(row.heads, row.controls.front(), {}, block, block);
    });
    if (strays > 0) {
      notes.push_back(fmt::format(
          "for {} of the candidates their own blocks have too few other heads, so the controls "
          "come from the nearest blocks",
          strays));
    }
    if (noise() > 0) {
      notes.push_back(fmt::format(
          "with no edit, a second run of seed {} differs by {:.3g} overall, so a change of that "
          "size is noise; check that the seed decides all that is random",
          options.seeds.front(), noise()));
    }
    const auto lacking = std::ranges::count_if(
        result.rows, [](const SweepResult::Row& one) { return std::isnan(one.effect.mean); });
    if (lacking > 0) {
      notes.push_back(fmt::format("{} scores are not finite, and come last", lacking));
    }
  }

  SweepOptions options;
  sweeping::HeadCounts model;
  std::vector<HeadGroup> candidates;
  Journal journal;
  double drift = 0;
};

void Sweep::check(const SweepOptions& options,
                  const std::optional<std::map<int, int>>& heads_of_block) {
  static_cast<void>(score_named(options.score));
  if (options.seeds.empty()) fail("seeds= is empty; give some, such as range(3)");
  if (std::set(options.seeds.begin(), options.seeds.end()).size() < options.seeds.size()) {
    fail("seeds= names a seed twice, which would shrink the spread");
  }
  if (options.controls < 1)
    fail("controls={} is too few; a sweep always runs one", options.controls);
  if (options.best_blocks && *options.best_blocks < 1) {
    fail("best_blocks={} would leave no head to try; give at least 1", *options.best_blocks);
  }
  if (!options.groups.empty() && (options.best_blocks || options.targets != "all")) {
    fail("groups= are tried whole, so leave out targets and best_blocks=");
  }
  static_cast<void>(Targets(options.targets));
  for (const std::string& group : options.groups) {
    static_cast<void>(Targets(group));
  }
  if (options.journal) check_output_path(*options.journal);
  if (heads_of_block) static_cast<void>(sweeping::candidate_groups(options, *heads_of_block));
}

Sweep::Sweep(SweepOptions options, std::map<int, int> heads_of_block) {
  check(options);
  options.score = score_named(options.score);
  heads_of_block = sweeping::heads_to_try(options, std::move(heads_of_block));
  std::vector<HeadGroup> candidates = sweeping::candidate_groups(options, heads_of_block);
  Journal journal(options.setting, options.journal, options.process);
  state_ = std::make_unique<State>(State{std::move(options), std::move(heads_of_block),
                                         std::move(candidates), std::move(journal)});
}

Sweep::~Sweep() = default;

std::vector<Trial> Sweep::pending() const {
  const State& state = *state_;
  if (state.options.best_blocks) {
    if (std::vector<Trial> trials = state.missing(state.blocks()); !trials.empty()) return trials;
  }
  return state.missing(State::groups_in(state.plan(state.finalists())));
}

std::optional<Trial> Sweep::trial_to_confirm() const {
  // Of the first seed, whose plain run is made anyway; and large, so that rounding matters least.
  std::optional<Trial> best;
  std::pair<bool, double> highest = {false, -1};
  for (const auto& [key, finished] : state_->journal.trials()) {
    const auto& [heads, seed] = key;
    if (heads.empty() || !finished.scores.contains("overall")) continue;
    const std::pair merit(seed == state_->options.seeds.front(),
                          std::fmax(finished.scores.at("overall"), 0));
    if (merit <= highest) continue;
    highest = merit;
    best = Trial{heads, seed};
  }
  return best;
}

void Sweep::confirm(const Trial& trial, const Scores& scores) {
  const Journal::Finished* known = state_->journal.find(trial);
  if (known == nullptr || state_->noise() > 0) return;  // A noisy trial cannot be repeated.
  for (const auto& [name, value] : known->scores) {
    if (name == "motion" && !scores.contains(name)) continue;  // output_axes= may be left out.
    const double now = scores.contains(name) ? scores.at(name) : kNaN;
    state_->check_drift(relative_distance({value}, {now}),
                        fmt::format("the {} score of {}", name, trial.heads));
  }
}

void Sweep::add_plain(int64_t seed, const std::vector<double>& sketch, int64_t forwards) {
  state_->check_plain(seed, sketch);
  if (state_->journal.find_plain(seed) == nullptr)
    state_->journal.add_plain(seed, {sketch, forwards});
}

void Sweep::add(const Trial& trial, const Scores& scores, int64_t forwards) {
  if (!scores.contains(state_->options.score)) {
    fail(
        "score='{}' cannot be measured here: it needs an output that is a video of several frames, "
        "or just the tokens of the model's grid (see grid=); and outside needs a zone that leaves "
        "some",
        state_->options.score);
  }
  state_->journal.add(trial, {scores, forwards});
}

std::string Sweep::share() const {
  return state_->journal.text();
}

void Sweep::adopt(std::string_view shared) {
  const std::string source = "what another process sent";
  Journal theirs(state_->options.setting, std::nullopt, 0);
  theirs.merge(shared, source);
  for (const auto& [seed, plain] : theirs.plains()) {
    state_->check_plain(seed, plain.sketch);
  }
  state_->journal.merge(shared, source);
}

void Sweep::tidy() const {
  state_->journal.remove_parts();
}

SweepResult Sweep::result() const {
  const State& state = *state_;
  if (const size_t count = pending().size()) fail("the sweep still has {} trials to run", count);
  SweepResult result{.score = state.options.score,
                     .blocks = state.ranked_blocks(),
                     .candidates = sweeping::joined(state.candidates)};
  const State::Plan plan = state.plan(state.finalists());
  for (const auto& [group, controls] : plan) {
    SweepResult::Row& row = result.rows.emplace_back(state.row(group));
    row.controls = controls;
    row.control = state.effect(controls, result.score);
  }
  rank_rows(result.rows);

  std::vector<HeadGroup> tried = State::groups_in(plan);
  std::ranges::copy(state.blocks(), std::back_inserter(tried));
  state.count_forwards(tried, result);
  const size_t seeds = state.options.seeds.size();
  result.remarks.caption = fmt::format("{}; {} seed{}; {} forwards", state.options.setting, seeds,
                                       seeds == 1 ? "" : "s", result.forwards);
  if (result.forwards < result.exhaustive_forwards) {
    result.remarks.caption += fmt::format(" in place of {}", result.exhaustive_forwards);
  }
  result.remarks.block_lists = state.options.block_lists;
  state.add_notes(result);
  return result;
}

}  // namespace headscope
