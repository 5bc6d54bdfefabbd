#include "headscope/maps.h"

#include "analysis/ranking.h"
#include "analysis/recompute.h"
#include "analysis/stored_maps.h"
#include "analysis/window_zone.h"
#include "analysis/words.h"
#include "analysis/zone_ratio.h"
#include "core/not_captured.h"
#include "core/numbers.h"
#include "core/streams.h"
#include "core/text.h"
#include "images/frames.h"
#include "store/arrays.h"

namespace headscope {
namespace {

/// One map for each head, with the values unset.
Maps allocate_maps(const HeadSet& set, const Tokens& tokens, std::string title,
                   std::string quantity) {
  Maps maps;
  maps.title = std::move(title);
  for (const Head& head : set.heads()) {
    maps.labels.push_back({head.block, head.number});
  }
  maps.values = Tensor(DType::kFloat32, {set.size(), tokens.count});
  maps.quantity = std::move(quantity);
  maps.layout = tokens.layout;
  maps.token_kind = tokens.kind;
  maps.remarks = set.remarks();
  note_shifting(set, maps.remarks.notes);
  if (const std::vector<ContextWindow> windows = set.windows(); !windows.empty()) {
    maps.window = windows[windows.size() / 2];
  }
  return maps;
}

/// For maps that sum to 1 over the keys, which pictures show as multiples of an even spread.
Maps allocate_key_maps(HeadSet& set, std::string title) {
  const Tokens keys = set.narrow_to_tokens(Side::kKeys);
  Maps maps = allocate_maps(set, keys, std::move(title), "attention (1 = uniform)");
  maps.picture_factor = static_cast<double>(keys.count);
  return maps;
}

void fill_stored(const HeadSet& set, const std::string& name, const Maps& maps,
                 const Execution& execution) {
  for_each_index(set.size(), execution, [&](int64_t i) {
    maps.values[i].copy_from(stored_map(set, set.heads()[i], name));
  });
}

/// `on_text` leaves only the prompt of a joint sequence.
Maps mean_rows(HeadSet& set, std::span<const int> queries, std::string title, bool on_text,
               const Execution& execution) {
  Maps maps = allocate_key_maps(set, std::move(title));
  const int64_t text = on_text ? joint_text_length(set) : 0;
  if (text > 0) {
    maps.values = Tensor(DType::kFloat32, {set.size(), text});
    maps.layout.reset();
    maps.token_kind = "text token";
  }
  for (int64_t i = 0; i < set.size(); ++i) {
    const Head& head = set.heads()[i];
    const Execution part = part_of(execution, i, set.size());
    maps.values[i].copy_from(text > 0 ? mean_row_on_text(head, queries, text, part)
                                      : mean_row(head, queries, part));
  }
  return maps;
}

Maps region_on_probes(HeadSet& set, const Zone& zone, const std::vector<Word>& probes,
                      const Execution& execution) {
  Maps maps = allocate_maps(set, {std::ssize(probes), std::nullopt, "probe"},
                            "What the region attends to", "share of attention");
  for (int64_t probe = 0; probe < std::ssize(probes); ++probe) {
    const std::string array = arrays::kProbePrefix + probes[probe].name;
    require_stored_map(set, array);
    maps.token_names.push_back(probes[probe].name);
    for_each_index(set.size(), part_of(execution, probe, std::ssize(probes)), [&](int64_t i) {
      const Tensor map = stored_map(set, set.heads()[i], array);
      const double mean = mean_in_zone(map.values<const float>(), zone);
      maps.values.values<float>({i})[probe] = static_cast<float>(mean);
    });
  }
  return maps;
}

int token_of(const GridPosition& place, const TokenLayout& grid) {
  const bool inside = std::min({place.frame, place.row, place.column}) >= 0 &&
                      place.frame < grid.frames && place.row < grid.rows &&
                      place.column < grid.columns;
  if (!inside) {
    fail("the point {},{},{} is outside the grid; choose frame 0-{}, row 0-{} and column 0-{}",
         place.frame, place.row, place.column, grid.frames - 1, grid.rows - 1, grid.columns - 1);
  }
  return static_cast<int>(grid.token_at(place));
}

Cell cell_of(std::optional<int> number) {
  return number ? Cell(int64_t{*number}) : Cell();
}

std::vector<Cell> peak_cells(const Maps& maps, const Maps::Label& label, int token, float value) {
  const auto place = maps.layout ? maps.layout->position_of(token) : std::nullopt;
  const bool named = token < std::ssize(maps.token_names);
  return {label.name.empty() ? Cell() : Cell(label.name),
          cell_of(label.block),
          cell_of(label.head),
          int64_t{token},
          named ? Cell(maps.token_names[token]) : Cell(),
          place ? Cell(place->frame) : Cell(),
          place ? Cell(place->row) : Cell(),
          place ? Cell(place->column) : Cell(),
          value};
}

}  // namespace

std::string Maps::Label::describe() const {
  if (!block || !head) return name;
  if (name.empty()) return fmt::format("block {}, head {}", *block, *head);
  return fmt::format("{}:{} {}", *block, *head, name);
}

Table Maps::peaks(int top) const {
  std::vector<std::vector<Cell>> rows;
  for (int64_t i = 0; i < std::ssize(labels); ++i) {
    const std::span<const float> map = values.values<const float>({i});
    std::vector<int> tokens = all_indices(std::ssize(map));
    std::erase_if(tokens, [&](int token) { return std::isnan(map[token]); });
    const auto end = tokens.begin() + top_count(top, std::ssize(tokens));
    std::partial_sort(tokens.begin(), end, tokens.end(),
                      [&](int a, int b) { return std::pair(-map[a], a) < std::pair(-map[b], b); });
    for (const int token : std::span(tokens.begin(), end)) {
      rows.push_back(peak_cells(*this, labels[i], token, map[token]));
    }
  }
  const Table table = Table::of(
      {"word", "block", "head", "token", "label", "frame", "row", "column", "value"}, rows);
  return with_block_names(table, remarks.block_lists);
}

Maps key_maps(const Run& run, const Selection& selection, const Execution& execution) {
  HeadSet set(run, selection);
  narrow_to_map(set, arrays::kKeyMap);
  Maps maps = allocate_key_maps(set, "Key map: what is looked at");
  fill_stored(set, arrays::kKeyMap, maps, execution);
  return maps;
}

Maps query_maps(const Run& run, const Selection& selection, const Execution& execution) {
  HeadSet set(run, selection);
  narrow_to_map(set, arrays::kQueryMap);
  const Tokens queries = set.narrow_to_tokens(Side::kQueries);
  Maps maps = allocate_maps(set, queries, "Query map: who looks sharply", "focus (0 = uniform)");
  fill_stored(set, arrays::kQueryMap, maps, execution);
  return maps;
}

Maps difference_maps(const Run& run, const Selection& selection, const Execution& execution) {
  HeadSet set(run, selection);
  if (!is_self_attention(set.site().stream)) {
    fail("the keys and queries of {} are different tokens, so diff needs self-attention",
         name_of(set.site().stream));
  }
  const Tokens tokens = set.narrow_to_tokens(Side::kKeys);
  if (set.narrow_to_tokens(Side::kQueries).count != tokens.count) {
    fail("diff needs as many queries as keys, and these heads differ");
  }
  narrow_to_map(set, arrays::kQueryMap);
  Maps maps =
      allocate_maps(set, tokens, "Key map less query map", "key − query, each over its mean");
  maps.is_signed = true;
  const TokenLayout grid = tokens.layout.value_or(TokenLayout{.frames = tokens.count});
  for_each_index(set.size(), execution, [&](int64_t i) {
    const Tensor key_map = stored_map(set, set.heads()[i], arrays::kKeyMap);
    const Tensor query_map = stored_map(set, set.heads()[i], arrays::kQueryMap);
    const std::span<const float> keys = key_map.values<const float>();
    const std::span<const float> queries = query_map.values<const float>();
    const auto key_mean = static_cast<float>(mean_on_grid(keys, grid));
    const auto query_mean = static_cast<float>(mean_on_grid(queries, grid));
    std::transform(keys.begin(), keys.end(), queries.begin(),
                   maps.values.values<float>({i}).begin(), [&](float key, float query) {
                     return key / key_mean - (query_mean < kFlatQueryMap ? 1 : query / query_mean);
                   });
  });
  return maps;
}

Maps maps_of_array(const Tensor& values, const std::vector<std::string>& names) {
  Shape shape = values.shape();
  if (shape.size() < 2 || shape.size() > 4) {
    fail(
        "values of shape {} are not [rows, columns], [frames, rows, columns] or [maps, frames, "
        "rows, columns]",
        format_shape(shape));
  }
  shape.insert(shape.begin(), 4 - shape.size(), 1);
  if (!names.empty() && std::ssize(names) != shape[0]) {
    fail("there are {} names for {} maps", names.size(), shape[0]);
  }
  Maps maps;
  maps.layout = TokenLayout{shape[1], shape[2], shape[3]};
  maps.values = Tensor(DType::kFloat32, {shape[0], maps.layout->tokens()});
  maps.values.copy_from(values);
  maps.quantity = "value";
  for (int64_t i = 0; i < shape[0]; ++i) {
    maps.labels.push_back({.name = names.empty() ? fmt::format("map {}", i) : names[i]});
  }
  return maps;
}

Maps mean_over_heads(const Maps& maps) {
  std::vector<std::string> names;
  for (const Maps::Label& label : maps.labels) {
    if (!contains(names, label.name)) names.push_back(label.name);
  }
  if (names.size() == maps.labels.size()) return maps;

  Maps result = maps;
  result.labels.clear();
  result.values = Tensor(DType::kFloat32, {std::ssize(names), maps.values.shape()[1]});
  for (const std::string& name : names) {
    std::vector<KnownMean> means(maps.values.shape()[1]);
    for (int64_t i = 0; i < std::ssize(maps.labels); ++i) {
      if (maps.labels[i].name != name) continue;
      const std::span<const float> map = maps.values.values<const float>({i});
      for (size_t token = 0; token < map.size(); ++token) {
        means[token].add(map[token]);
      }
    }
    std::transform(means.begin(), means.end(),
                   result.values.values<float>({std::ssize(result.labels)}).begin(),
                   [](const KnownMean& mean) { return static_cast<float>(mean.value()); });
    result.labels.push_back({.name = name});
  }
  result.remarks.caption += fmt::format(", mean of {} heads", maps.labels.size() / names.size());
  return result;
}

Maps pooled_maps(const Maps& maps, int factor) {
  if (!maps.layout || factor <= 1) return maps;
  const TokenLayout& fine = *maps.layout;
  TokenLayout coarse = fine.grid();
  coarse.rows = ceil_div(fine.rows, factor);
  coarse.columns = ceil_div(fine.columns, factor);
  Maps pooled = maps;
  pooled.layout = coarse;
  pooled.values = Tensor(DType::kFloat32, {std::ssize(maps.labels), coarse.tokens()});
  pooled.remarks.caption += fmt::format(", pooled by {}", factor);
  if (maps.marker) {
    pooled.marker = {maps.marker->frame, maps.marker->row * coarse.rows / fine.rows,
                     maps.marker->column * coarse.columns / fine.columns};
  }
  const Tensor image(DType::kFloat32, {fine.rows, fine.columns, 1});
  for (int64_t i = 0; i < std::ssize(maps.labels); ++i) {
    for (int64_t frame = 0; frame < fine.frames; ++frame) {
      std::copy_n(maps.values.values<const float>({i}).begin() + fine.token_at({frame}),
                  fine.frame_tokens(), image.values<float>().begin());
      std::ranges::copy(resize_by_area(image, coarse.rows, coarse.columns).values<const float>(),
                        pooled.values.values<float>({i}).begin() + coarse.token_at({frame}));
    }
  }
  return pooled;
}

Maps word_maps(const Run& run, const std::vector<Word>& words, const Selection& selection,
               const Execution& execution) {
  HeadSet set(run, on_words(run, selection), kWordStreams);
  const std::vector<Word> chosen = words.empty() ? probed_words(set) : words;
  if (chosen.empty()) {
    fail<NotCaptured>(
        "the run has no probes on {}; name words by their tokens, or capture with probes=",
        name_of(set.site().stream));
  }
  const Tensor masses = word_masses(set, chosen, execution);
  const Tokens queries = set.narrow_to_tokens(Side::kQueries);
  Maps maps = allocate_maps(set, queries, "Where each word is attended", "share of attention");
  maps.values = masses;
  maps.labels.clear();
  for (const Word& word : chosen) {
    for (const Head& head : set.heads()) {
      maps.labels.push_back({head.block, head.number, word.name});
    }
  }
  return maps;
}

Point parse_point(std::string_view text) {
  const std::vector<int> numbers = parse_indices(text, ", ()[]").value_or(std::vector<int>());
  if (numbers.size() == 1) return numbers[0];
  if (numbers.size() == 3) return GridPosition{numbers[0], numbers[1], numbers[2]};
  fail("cannot read the point '{}'; write frame,row,column or a token number", excerpt(text));
}

Maps point_probe(const Run& run, const Point& point, const Selection& selection,
                 const Execution& execution) {
  HeadSet set(run, on_words(run, selection));
  require_kept(set);
  const auto* given = std::get_if<GridPosition>(&point);
  const int token = given != nullptr
                        ? token_of(*given, set.narrow_to_grid(Side::kQueries, "a point"))
                        : std::get<int>(point);
  const Tokens queries = set.narrow_to_tokens(Side::kQueries);
  validate_indices({&token, 1}, queries.count, "query");
  const auto place = queries.layout ? queries.layout->position_of(token) : std::nullopt;
  const std::string name =
      place ? fmt::format("frame {}, row {}, column {}", place->frame, place->row, place->column)
            : fmt::format("token {}", token);
  Maps maps = mean_rows(set, {&token, 1}, "What the query at " + name + " looks at",
                        asks_for_text(selection.stream), execution);
  if (maps.layout) maps.marker = place;
  if (maps.window) {
    maps.remarks.notes.push_back(
        fmt::format("the point counts from the start of the window of {}, not of the clip",
                    maps.window->describe()));
  }
  return maps;
}

Maps region_probe(const Run& run, const ZoneMask& mask, const Selection& selection,
                  const Execution& execution) {
  Selection chosen = on_words(run, selection);
  if (!chosen.stream && std::ranges::any_of(run.streams(), names_its_tokens)) {
    chosen.stream = name_of(Stream::kAudioToVideo);
  }
  HeadSet set = heads_for_zone(run, mask, chosen);
  const Zone zone = zone_of(set, mask, set.narrow_to_grid(Side::kQueries, "a region"));
  const std::vector<Word> probes = probed_words(set);
  if (probes.empty()) require_kept(set);
  const bool listens = set.site().stream == Stream::kAudioToVideo;
  const char* title = listens ? "What the region listens to" : "What the region looks at";
  Maps maps = narrow_to_kept(set)
                  ? mean_rows(set, zone.tokens, title, asks_for_text(selection.stream), execution)
                  : region_on_probes(set, zone, probes, execution);
  maps.remarks.notes.insert(maps.remarks.notes.end(), zone.notes.begin(), zone.notes.end());
  return maps;
}

}  // namespace headscope
