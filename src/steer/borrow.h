#pragma once

#include <optional>
#include <string>

#include "steer/source.h"

namespace headscope {

/// How the tokens of a source's record correspond to those of a live call.
class Borrowing {
 public:
  /// Throws if the two cannot be matched.
  Borrowing(const Source& source, const Record& record, const CallShape& call, const Stage& live);

  /// A caution, as when q or k must be resampled.
  [[nodiscard]] std::optional<std::string> warning() const;

  /// Whether the source has q and k of the head at this place in the call, or only its map.
  [[nodiscard]] bool has_qk(int place) const;

  /// These give an action the tensors of its heads, for the queries of the slice.
  void fill_transfer(Action& action, const QuerySlice& slice,
                     const std::optional<double>& similarity) const;
  void fill_freeze(Action& action, const QuerySlice& slice) const;
  void fill_patch(Action& action, const QuerySlice& slice) const;

 private:
  /// The grids of one side, if they differ. Extra tokens then take no part.
  struct Grids {
    TokenLayout source;
    TokenLayout live;
  };

  [[nodiscard]] Tensor load(const char* name, const std::vector<int>& places) const;
  [[nodiscard]] Borrowed onto_live(const char* name, const std::vector<int>& places,
                                   const std::optional<Grids>& grids) const;
  [[nodiscard]] Tensor load_maps(const std::vector<int>& places) const;

  const Record& record_;
  const CallShape& call_;
  Use use_;
  std::optional<Grids> queries_;
  std::optional<Grids> keys_;
  std::optional<std::string> warning_;
};

}  // namespace headscope
