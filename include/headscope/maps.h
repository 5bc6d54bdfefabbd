#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "headscope/run.h"
#include "headscope/selection.h"
#include "headscope/table.h"
#include "headscope/zone.h"

namespace headscope {

/// Several maps over the same tokens.
struct Maps {
  struct Label {
    std::optional<int> block = {};  ///< With the head, empty for a mean over heads.
    std::optional<int> head = {};
    std::string name = {};  ///< The word, in a word map.

    [[nodiscard]] std::string describe() const;
  };

  std::string title;
  std::vector<Label> labels;
  Tensor values;  ///< fp32 [labels, tokens]

  std::string quantity;  ///< What a picture shows: the values times `picture_factor`.
  double picture_factor = 1;
  bool is_signed = false;
  std::vector<float> least_range = {};  ///< Values that the colours span in any case.

  std::optional<TokenLayout> layout;     ///< Empty unless the tokens are a video or an image.
  std::string token_kind = "token";      ///< Such as "audio token".
  std::vector<std::string> token_names;  ///< May cover only the first tokens.
  std::optional<GridPosition> marker;    ///< The query of a point probe.
  Remarks remarks;
  std::optional<ContextWindow> window = {};  ///< The part of the clip that the tokens are of.

  /// The `top` highest tokens of each map.
  [[nodiscard]] Table peaks(int top = 1) const;
};

[[nodiscard]] Maps key_maps(const Run& run, const Selection& selection = {},
                            const Execution& execution = {});
[[nodiscard]] Maps query_maps(const Run& run, const Selection& selection = {},
                              const Execution& execution = {});

/// The key map less the query map, each over its own mean, since their units differ.
[[nodiscard]] Maps difference_maps(const Run& run, const Selection& selection = {},
                                   const Execution& execution = {});

/// From any fp32 [rows, columns], [frames, rows, columns] or [maps, frames, rows, columns].
[[nodiscard]] Maps maps_of_array(const Tensor& values, const std::vector<std::string>& names = {});

/// One map for each name among the labels: the mean of its heads, passing over NaN.
[[nodiscard]] Maps mean_over_heads(const Maps& maps);

/// With rows and columns `factor` times fewer, each token the mean of its area.
[[nodiscard]] Maps pooled_maps(const Maps& maps, int factor);

struct Word {
  std::string name;
  std::optional<std::string> tokens = {};  ///< An index list. Default: the probe of that name.
};

/// Reads "cat=3-4", "3-4" or a probe's name.
[[nodiscard]] Word parse_word(std::string_view text);

/// Each query's attention on each word, from a probe or else from kept q and k. No words means
/// all the probes of the stream. In a joint sequence, tokens count from the start of the prompt.
[[nodiscard]] Maps word_maps(const Run& run, const std::vector<Word>& words,
                             const Selection& selection = {}, const Execution& execution = {});

/// A query, by its place or its token number.
using Point = std::variant<GridPosition, int>;

/// Reads "frame,row,column" or a token number.
[[nodiscard]] Point parse_point(std::string_view text);

/// What one query looks at, in each kept head.
[[nodiscard]] Maps point_probe(const Run& run, const Point& point, const Selection& selection = {},
                               const Execution& execution = {});

/// What a region's queries look at; by default, the audio tokens that they listen to. Without kept
/// q and k, the result is over the stream's probes in place of its keys.
[[nodiscard]] Maps region_probe(const Run& run, const ZoneMask& mask,
                                const Selection& selection = {}, const Execution& execution = {});

}  // namespace headscope
