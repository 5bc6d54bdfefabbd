// Which maps fit in the report, and their encoding. All are means over steps.
#include <cmath>
#include <set>

#include "analysis/recompute.h"
#include "analysis/stored_maps.h"
#include "analysis/zone_ratio.h"
#include "core/convert.h"
#include "core/numbers.h"
#include "figures/colour_scale.h"
#include "headscope/error.h"
#include "report/view.h"

namespace headscope::report {
namespace {

/// The part of the room that overviews may take; heads' own maps get the rest.
constexpr double kOverviewShare = 0.75;

/// The first view gets this many heads' maps for each one that another view gets.
constexpr size_t kFirstViewWeight = 6;

constexpr int kNoValue = 255;

int64_t encoded_size(int64_t bytes) {
  constexpr int64_t kPunctuation = 96;
  return ceil_div(bytes, 3) * 4 + kPunctuation;
}

/// The key maps or the query maps of a view.
class MapSide {
 public:
  MapSide(const Run& run, const View& view, Side side)
      : table_(&view.table),
        name_(side == Side::kKeys ? arrays::kKeyMap : arrays::kQueryMap),
        set_(run, view.selection),
        tokens_(set_.narrow_to_tokens(side)),
        grid_(tokens_.layout.value_or(TokenLayout{.columns = tokens_.count})) {
    require_stored_map(set_, name_);
  }

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] bool on_grid() const { return tokens_.layout.has_value(); }

  /// What one more head's own map adds.
  [[nodiscard]] int64_t head_bytes() const {
    return has_all_heads_ ? 0 : encoded_size(grid_.grid_tokens());
  }

  /// Every head's mean over frames, which is all that a zone needs; or for text and audio, every
  /// head's whole map.
  void include_overview_if_it_fits(int64_t& room) {
    const int64_t of_means = encoded_size(table_->size() * (2 * grid_.frame_tokens() + 12)) +
                             2 * encoded_size(4 * grid_.frame_tokens());
    const int64_t bytes = on_grid() ? of_means : table_->size() * head_bytes();
    if (has_overview_ || has_all_heads_ || bytes > room) return;
    (on_grid() ? has_overview_ : has_all_heads_) = true;
    room -= bytes;
  }

  [[nodiscard]] Json encode_maps(const std::set<BlockHead>& detailed,
                                 const Execution& execution) const {
    const Tensor overview =
        Tensor::full({has_overview_ ? table_->size() : 0, grid_.frame_tokens()}, kNaN);
    const Tensor counts = Tensor::zeros(DType::kInt32, overview.shape());
    const Tensor means = Tensor::full({table_->size()}, kNaN);
    std::vector<Json> details(table_->size());
    for_each_index(set_.size(), execution, [&](int64_t i) {
      const Head& head = set_.heads()[i];
      const bool in_detail = has_all_heads_ || detailed.contains({head.block, head.number});
      if (!has_overview_ && !in_detail) return;
      const int64_t cell = table_->place({head.block, head.number});
      const Tensor map = convert(stored_map(set_, head, name_), DType::kFloat32,
                                 arrays::stored_factor(name_, tokens_.count));
      const auto on_grid =
          map.values<const float>().subspan(grid_.extra_before, grid_.grid_tokens());
      if (in_detail) details[cell] = quantize(on_grid);
      if (has_overview_) {
        means.values<float>()[cell] = reduce_frames(on_grid, overview[cell], counts[cell]);
      }
    });

    Json json = {{"kind", tokens_.kind},     {"on_grid", tokens_.layout.has_value()},
                 {"frames", grid_.frames},   {"rows", grid_.rows},
                 {"columns", grid_.columns}, {"details", details}};
    if (has_overview_) {
      json["overview"] = encode(convert(overview, DType::kFloat16));
      json["means"] = encode(means);
      add_counts(counts, json);
    }
    return json;
  }

 private:
  /// Eight bits are enough to look at.
  static Json quantize(std::span<const float> map) {
    const ValueRange range = ValueRange::of({map.begin(), map.end()}, 1);
    std::vector<uint8_t> levels;
    levels.reserve(map.size());
    for (const float value : map) {
      const double level =
          std::isfinite(value) ? range.share(value) * (kNoValue - 1) + 0.5 : kNoValue;
      levels.push_back(static_cast<uint8_t>(level));
    }
    return {{"low", range.low},
            {"high", range.high},
            {"levels", base64(std::as_bytes(std::span(levels)))}};
  }

  /// Writes each place's mean over the mean of the grid, and how many frames have a value there.
  /// A zone's ratio is then the mean of its places, weighted by their counts. Returns the grid's
  /// mean.
  [[nodiscard]] float reduce_frames(std::span<const float> map, const Tensor& ratios,
                                    const Tensor& counts) const {
    std::vector<KnownMean> places(grid_.frame_tokens());
    KnownMean overall;
    for (size_t start = 0; start < map.size(); start += places.size()) {
      for (size_t place = 0; place < places.size(); ++place) {
        places[place].add(map[start + place]);
        overall.add(map[start + place]);
      }
    }
    const bool flat = name_ == arrays::kQueryMap && overall.value() < kFlatQueryMap;
    std::ranges::transform(places, ratios.values<float>().begin(), [&](const KnownMean& place) {
      return flat ? 1 : static_cast<float>(place.value() / overall.value());
    });
    std::ranges::transform(places, counts.values<int32_t>().begin(), [&](const KnownMean& place) {
      return static_cast<int32_t>(flat ? grid_.frames : place.count());
    });
    return static_cast<float>(overall.value());
  }

  /// Nearly all heads have the same counts, so each pattern is stored once.
  static void add_counts(const Tensor& counts, Json& json) {
    std::vector<std::string> patterns;
    std::vector<int64_t> pattern_of_cell;
    for (int64_t cell = 0; cell < counts.shape().front(); ++cell) {
      const std::string pattern = encode(counts[cell]);
      if (!contains(patterns, pattern)) patterns.push_back(pattern);
      pattern_of_cell.push_back(index_of(patterns, pattern).value());
    }
    json["counts"] = patterns;
    json["counts_of_cell"] = pattern_of_cell;
  }

  const HeadTable* table_;
  std::string name_;
  HeadSet set_;
  Tokens tokens_;
  TokenLayout grid_;
  bool has_overview_ = false;
  bool has_all_heads_ = false;
};

struct ViewMaps {
  std::vector<MapSide> sides;
  std::set<BlockHead> detailed;

  ViewMaps(const Run& run, View& view) {
    for (const Side side : {Side::kKeys, Side::kQueries}) {
      try {
        sides.emplace_back(run, view, side);
      } catch (const UsageError& error) {
        view.json["why_no_maps"] = error.what();
      }
    }
  }

  void include_if_it_fits(const BlockHead& head, int64_t& room) {
    int64_t bytes = 0;
    for (const MapSide& side : sides) {
      bytes += side.head_bytes();
    }
    if (bytes <= room && detailed.insert(head).second) room -= bytes;
  }
};

void choose_heads(const std::vector<View>& views, std::vector<ViewMaps>& maps,
                  const Targets& chosen, int64_t room) {
  size_t most = 0;
  for (size_t i = 0; i < views.size(); ++i) {
    most = std::max(most, views[i].leaders.size());
    for (const BlockHead& head : views[i].leaders) {
      if (chosen.contains(head.first, head.second)) maps[i].include_if_it_fits(head, room);
    }
  }
  for (size_t turn = 0; turn < most * kFirstViewWeight; ++turn) {
    for (size_t i = 0; i < views.size(); ++i) {
      const size_t rank = i == 0 ? turn : turn / kFirstViewWeight;
      if (rank < views[i].leaders.size()) maps[i].include_if_it_fits(views[i].leaders[rank], room);
    }
  }
}

}  // namespace

void add_maps(const Run& run, std::vector<View>& views, const Targets& chosen, int64_t bytes,
              const Execution& execution) {
  const auto overview_budget = static_cast<int64_t>(static_cast<double>(bytes) * kOverviewShare);
  int64_t overview_room = overview_budget;
  std::vector<ViewMaps> maps;
  for (View& view : views) {
    bool can_be_painted = false;
    for (MapSide& side : maps.emplace_back(run, view).sides) {
      if (maps.size() == 1 || (side.on_grid() && !can_be_painted)) {
        side.include_overview_if_it_fits(overview_room);
      }
      can_be_painted = can_be_painted || side.on_grid();
      bytes -= encoded_size(4 * view.table.size());  // The list of details, were it all null.
    }
  }
  for (ViewMaps& of_view : maps) {
    for (MapSide& side : of_view.sides) {
      side.include_overview_if_it_fits(overview_room);
    }
  }
  choose_heads(views, maps, chosen, bytes - (overview_budget - overview_room));
  for (int64_t i = 0; i < std::ssize(views); ++i) {
    const std::vector<MapSide>& sides = maps[i].sides;
    const Execution of_view = part_of(execution, i, std::ssize(views));
    for (int64_t side = 0; side < std::ssize(sides); ++side) {
      views[i].json[sides[side].name()] =
          sides[side].encode_maps(maps[i].detailed, part_of(of_view, side, std::ssize(sides)));
    }
  }
}

}  // namespace headscope::report
