#pragma once

#include "steer/kinds/kind.h"

namespace headscope::kinds {

/// Adds ln m to the scores of some keys, with m = outside + (weight - outside) * the query's gate.
struct Route : HeadEdit {
  static constexpr EditKind kKind = EditKind::kRoute;
  static constexpr bool kSuitsAllBlocks = true;
  static constexpr bool kReachesTextRefiners = false;

  static std::vector<EditField> fields() {
    return {{"words", &Edit::words},   {"tokens", &Edit::tokens},   {"keys", &Edit::keys},
            {"weight", &Edit::weight}, {"outside", &Edit::outside}, {"passes", &Edit::passes}};
  }

  Route(const Edit& edit, EditScope& scope);

  /// It finds its own streams, unless it is told others than the default.
  [[nodiscard]] static std::vector<Stream> streams_of(const Edit& edit,
                                                      const std::vector<Stream>& all);
  [[nodiscard]] bool suits(const Stage& layouts, Stream stream) const;
  void add_actions(ChosenHeads& heads) const;

  /// The keys of a call that it weights.
  [[nodiscard]] std::vector<int> keys_in(const Stage& layouts, const CallShape& call) const;

  std::string segment;
  std::optional<IndexList> tokens;
  std::string words;
  double weight;
  double outside;
};

}  // namespace headscope::kinds
