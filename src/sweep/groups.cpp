#include "sweep/groups.h"

#include <random>
#include <set>
#include <tuple>

#include "core/fail.h"
#include "core/numbers.h"
#include "core/text.h"

namespace headscope::sweeping {
namespace {

HeadGroup resolve(const std::string& text, const HeadCounts& model, const BlockLists& lists) {
  if (trim(text).empty()) fail("the targets are empty, so there is no head to try");
  int widest = 0;
  for (const auto& [block, count] : model) {
    widest = std::max(widest, count);
  }
  HeadGroup heads = Targets(text).numbered(lists).resolve(model.rbegin()->first + 1, widest);
  std::erase_if(heads, [&](const BlockHead& head) {
    return !model.contains(head.first) || head.second >= model.at(head.first);
  });
  if (heads.empty()) fail("'{}' names no head of the model; give some, such as 0:0", excerpt(text));
  return heads;
}

class ControlDraw {
 public:
  ControlDraw(const HeadGroup& candidates, const HeadCounts& model, uint64_t seed)
      : candidates_(candidates.begin(), candidates.end()) {
    std::mt19937_64 random(seed);  // std::shuffle would differ between standard libraries.
    for (const auto& [block, count] : model) {
      for (int head = 0; head < count; ++head) {
        pool_.push_back({.head = {block, head}, .lot = random()});
      }
    }
  }

  [[nodiscard]] HeadGroup match(const HeadGroup& group) {
    if (2 * group.size() > pool_.size()) {
      fail("the group {} has over half of the model's heads, so none like it is left as a control",
           excerpt(name_of_group(group)));
    }
    std::set<BlockHead> taken(group.begin(), group.end());
    HeadGroup control;
    for (const BlockHead& head : group) {
      const auto order = [&](const Entry& entry) {
        return std::tuple(taken.contains(entry.head), std::abs(entry.head.first - head.first),
                          entry.head.first, candidates_.contains(entry.head), entry.uses,
                          entry.lot);
      };
      Entry& chosen = *std::ranges::min_element(pool_, {}, order);
      ++chosen.uses;
      taken.insert(chosen.head);
      control.push_back(chosen.head);
    }
    sort_unique(control);
    return control;
  }

 private:
  struct Entry {
    BlockHead head;
    uint64_t lot = 0;
    int uses = 0;
  };

  std::set<BlockHead> candidates_;
  std::vector<Entry> pool_;
};

}  // namespace

std::string name_of_group(const HeadGroup& group) {
  std::vector<std::string> entries;
  for (const HeadGroup& block : split_by_block(group)) {
    std::vector<int> numbers;
    for (const BlockHead& head : block) {
      numbers.push_back(head.second);
    }
    entries.push_back(fmt::format("{}:{}", block.front().first, format_indices(numbers)));
  }
  return fmt::format("{}", fmt::join(entries, " | "));
}

HeadCounts heads_to_try(const SweepOptions& options, HeadCounts model) {
  std::vector<Targets> asked = {Targets(options.targets).numbered(options.block_lists)};
  for (const std::string& text : options.groups) {
    asked.push_back(Targets(text).numbered(options.block_lists));
  }
  std::erase_if(model, [&](const auto& entry) {
    const auto names_it = [&](const Targets& targets) { return targets.names(entry.first); };
    return kind_of_block(options.block_lists, entry.first) == BlockKind::kTextRefiner &&
           std::ranges::none_of(asked, names_it);
  });
  return model;
}

std::vector<HeadGroup> candidate_groups(const SweepOptions& options, const HeadCounts& model) {
  if (model.empty()) fail("the model made no attention call of that stream; check stream=");
  std::vector<HeadGroup> groups;
  for (const std::string& text : options.groups) {
    groups.push_back(resolve(text, model, options.block_lists));
  }
  if (groups.empty()) {
    for (const BlockHead& head : resolve(options.targets, model, options.block_lists)) {
      groups.push_back({head});
    }
  }
  sort_unique(groups);
  return groups;
}

HeadGroup joined(const std::vector<HeadGroup>& groups) {
  HeadGroup heads;
  for (const HeadGroup& group : groups) {
    heads.insert(heads.end(), group.begin(), group.end());
  }
  sort_unique(heads);
  return heads;
}

std::vector<HeadGroup> split_by_block(const HeadGroup& heads) {
  std::vector<HeadGroup> blocks;
  for (const BlockHead& head : heads) {
    if (blocks.empty() || blocks.back().front().first != head.first) blocks.emplace_back();
    blocks.back().push_back(head);
  }
  return blocks;
}

std::map<HeadGroup, std::vector<HeadGroup>> draw_controls(const std::vector<HeadGroup>& groups,
                                                          const HeadCounts& model, int count,
                                                          uint64_t seed) {
  ControlDraw draw(joined(groups), model, seed);
  std::map<HeadGroup, std::vector<HeadGroup>> controls;
  for (const HeadGroup& group : groups) {
    for (int i = 0; i < count; ++i) {
      HeadGroup control = draw.match(group);
      if (!contains(controls[group], control)) controls[group].push_back(std::move(control));
    }
  }
  return controls;
}

}  // namespace headscope::sweeping
