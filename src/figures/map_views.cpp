#include "figures/map_views.h"

#include <algorithm>
#include <cmath>

#include "core/choice.h"
#include "core/convert.h"
#include "headscope/selectors.h"
#include "images/frames.h"

namespace headscope {
namespace {

/// Between the centres of the four nearest cells, passing over those with no value.
double interpolate(std::span<const float> map, int rows, int columns, double y, double x) {
  const auto at = [&](double row, double column) {
    return map[std::clamp(static_cast<int>(row), 0, rows - 1) * columns +
               std::clamp(static_cast<int>(column), 0, columns - 1)];
  };
  if (std::isnan(at(y, x))) return kNaN;
  double sum = 0;
  double total = 0;
  for (const double row : {std::floor(y - 0.5), std::floor(y + 0.5)}) {
    for (const double column : {std::floor(x - 0.5), std::floor(x + 0.5)}) {
      if (std::isnan(at(row, column))) continue;
      const double weight = (1 - std::abs(y - 0.5 - row)) * (1 - std::abs(x - 0.5 - column));
      sum += weight * at(row, column);
      total += weight;
    }
  }
  return sum / total;
}

/// In grey, so that every colour in the picture is the map's.
Colour grey_of(std::span<const float> pixel) {
  const double light =
      pixel.size() < 3 ? pixel[0] : 0.299 * pixel[0] + 0.587 * pixel[1] + 0.114 * pixel[2];
  return mix({0, 0, 0}, kPaper, std::clamp(light, 0.0, 1.0));
}

void take_mean(std::span<const float> frames, std::span<float> mean) {
  std::vector<float> counts(mean.size());
  std::ranges::fill(mean, 0.0F);
  for (size_t start = 0; start < frames.size(); start += mean.size()) {
    for (size_t i = 0; i < mean.size(); ++i) {
      const bool known = !std::isnan(frames[start + i]);
      mean[i] += known ? frames[start + i] : 0;
      counts[i] += known ? 1 : 0;
    }
  }
  std::ranges::transform(mean, counts, mean.begin(), std::divides());
}

void take_maximum(std::span<const float> frames, std::span<float> maximum) {
  std::ranges::fill(maximum, kNaN);
  for (size_t i = 0; i < frames.size(); ++i) {
    maximum[i % maximum.size()] = std::fmax(maximum[i % maximum.size()], frames[i]);
  }
}

}  // namespace

MapViews::MapViews(const Maps& maps, const PlotOptions& options, int64_t max_columns)
    : maps_(maps),
      options_(options),
      colours_(options.colormap.value_or(maps.is_signed ? "diverging" : "inferno")),
      normalize_(parse_choice("normalize", options.normalize,
                              {"global", "per_cell", "per_block", "per_head"})) {
  const Shape& shape = maps.values.shape();
  const int64_t tokens = maps.layout ? maps.layout->tokens() : shape.back();
  if (shape != Shape{std::ssize(maps.labels), tokens} || maps.values.size() == 0) {
    fail("maps of shape {} do not fit {} labels and {} tokens", format_shape(shape),
         maps.labels.size(), tokens);
  }
  if (!(options.opacity >= 0 && options.opacity <= 1)) {
    fail("opacity={} must be from 0 to 1", options.opacity);
  }
  if (options.frames && !maps.layout) {
    fail("these maps run over {}s with no grid, so they cannot lie over frames", maps.token_kind);
  }
  choose_frames();
  if (maps.layout) {
    reduce_frames();
  } else {
    pool_tokens(max_columns);
  }
  for (float& value : values_.values<float>()) {
    value *= static_cast<float>(maps.picture_factor);
  }
  find_ranges();
}

void MapViews::choose_frames() {
  const int64_t count = maps_.layout ? maps_.layout->frames : 1;
  if (options_.frame_mode.find_first_of("0123456789") != std::string::npos) {
    frames_ = IndexList(options_.frame_mode, "frame").resolve(count);
    return;
  }
  mode_ = parse_choice("frame_mode", options_.frame_mode,
                       {"mean", "avg", "max", "first", "all", "sequence"});
  if (mode_ == "first") frames_ = {0};
  if (mode_ == "all" || mode_ == "sequence") frames_ = all_indices(count);
}

void MapViews::reduce_frames() {
  const TokenLayout& grid = *maps_.layout;
  const int64_t count = std::ssize(maps_.labels);
  values_ = Tensor(DType::kFloat32,
                   {count, std::max<int64_t>(1, std::ssize(frames_)), grid.rows, grid.columns});
  for (int64_t i = 0; i < count; ++i) {
    const auto map =
        maps_.values.values<const float>({i}).subspan(grid.extra_before, grid.grid_tokens());
    if (frames_.empty()) {
      (mode_ == "max" ? take_maximum : take_mean)(map, values_.values<float>({i}));
    }
    for (int64_t view = 0; view < std::ssize(frames_); ++view) {
      std::ranges::copy(map.subspan(frames_[view] * grid.frame_tokens(), grid.frame_tokens()),
                        values_.values<float>({i, view}).begin());
    }
  }
}

void MapViews::pool_tokens(int64_t max_columns) {
  const int64_t tokens = maps_.values.shape()[1];
  const int64_t pool = ceil_div(tokens, max_columns);
  values_ = Tensor::full({std::ssize(maps_.labels), 1, 1, ceil_div(tokens, pool)}, kNaN);
  for (int64_t i = 0; i < std::ssize(maps_.labels); ++i) {
    const std::span<const float> map = maps_.values.values<const float>({i});
    const std::span<float> pooled = values_.values<float>({i});
    for (int64_t token = 0; token < tokens; ++token) {
      pooled[token / pool] = std::fmax(pooled[token / pool], map[token]);
    }
  }
}

void MapViews::find_ranges() {
  std::map<std::optional<int64_t>, int64_t> numbers;
  std::vector<std::vector<float>> groups;
  for (int64_t i = 0; i < std::ssize(maps_.labels); ++i) {
    std::optional<int64_t> key;
    if (normalize_ == "per_cell") key = i;
    if (normalize_ == "per_block") key = maps_.labels[i].block;
    if (normalize_ == "per_head") key = maps_.labels[i].head;
    group_.push_back(numbers.emplace(key, std::ssize(numbers)).first->second);
    groups.resize(numbers.size());
    const std::span<const float> map = values_.values<const float>({i});
    groups[group_.back()].insert(groups[group_.back()].end(), map.begin(), map.end());
  }
  for (std::vector<float>& group : groups) {
    group.insert(group.end(), maps_.least_range.begin(), maps_.least_range.end());
    ranges_.push_back(ValueRange::of(std::move(group), options_.percentile.value_or(1),
                                     maps_.is_signed ? std::optional(0.0) : std::nullopt));
  }
}

std::vector<std::vector<int>> MapViews::pages() const {
  if (mode_ != "sequence") return {all_indices(views())};
  std::vector<std::vector<int>> pages;
  for (int view = 0; view < views(); ++view) {
    pages.push_back({view});
  }
  return pages;
}

std::optional<int> MapViews::frame(int view) const {
  return frames_.empty() ? std::nullopt : std::optional(frames_[view]);
}

int64_t MapViews::video_frame(int view) const {
  const Clip& clip = *options_.frames;
  if (!frame(view) && !maps_.window) return clip.frames / 2;
  const TokenLayout& grid = *maps_.layout;
  return frame_for_latent(clip, frame(view).value_or(grid.frames / 2), grid, maps_.window);
}

double MapViews::aspect() const {
  const double of_grid = static_cast<double>(columns()) / rows();
  if (!options_.frames) return of_grid;
  // A sliver of a frame would make a vast picture, and gets a note for its stretch anyway.
  constexpr double kMostStretch = 4;
  const Shape shape = read_frame(*options_.frames, video_frame(0)).shape();
  return std::clamp(static_cast<double>(shape[1]) / static_cast<double>(shape[0]),
                    of_grid / kMostStretch, of_grid * kMostStretch);
}

const Tensor& MapViews::backdrop(int view, int width, int height) {
  if (!backdrops_.contains(view)) {
    backdrops_[view] =
        resize_by_area(read_opaque_frame(*options_.frames, video_frame(view)), height, width);
  }
  return backdrops_.at(view);
}

Cells MapViews::paint(int64_t map, int view, const Rectangle& area) {
  const std::span<const float> values = values_.values<const float>({map, view});
  if (!options_.frames) {
    Cells cells{area, columns(), rows(), {}};
    cells.colours.reserve(values.size());
    for (const float value : values) {
      cells.colours.push_back(colour_of(value, range(map), colours_));
    }
    return cells;
  }

  // Few panels get twice the pixels, so that the video stays sharp at a larger scale.
  const int detail = values_.shape()[0] * views() <= 64 ? 2 : 1;
  Cells cells{
      area, detail * static_cast<int>(area.width), detail * static_cast<int>(area.height), {}};
  const Tensor& video = backdrop(view, cells.columns, cells.rows);
  for (int y = 0; y < cells.rows; ++y) {
    for (int x = 0; x < cells.columns; ++x) {
      const double value = interpolate(values, rows(), columns(), (y + 0.5) * rows() / cells.rows,
                                       (x + 0.5) * columns() / cells.columns);
      const std::optional<Colour> colour = colour_of(value, range(map), colours_);
      const Colour grey = grey_of(video.values<const float>({y, x}));
      const bool on_stripe = (x + y) / detail % 6 < 2;
      cells.colours.emplace_back(colour ? mix(grey, *colour, options_.opacity)
                                        : mix(grey, kPaper, on_stripe ? 0.2 : 0.6));
    }
  }
  return cells;
}

FigureFrame MapViews::figure_frame(const std::vector<int>& views) const {
  std::vector<std::string> parts;
  if (!maps_.remarks.caption.empty()) parts.push_back(maps_.remarks.caption);
  if (maps_.layout && maps_.layout->frames > 1) {
    std::vector<int> shown;
    for (const int view : views) {
      if (frame(view)) shown.push_back(*frame(view));
    }
    parts.push_back(
        shown.empty()
            ? fmt::format("{} over frames", mode_ == "max" ? "maximum" : "mean")
            : fmt::format("frame{} {}", shown.size() > 1 ? "s" : "", format_indices(shown)));
  }

  ColourBar bar{colours_, ranges_.front(), maps_.quantity,
                !all_finite(values_.values<const float>())};
  if (!share_range()) {
    const std::string unit =
        normalize_ == "per_cell" ? "map" : normalize_.substr(normalize_.find('_') + 1);
    bar.range = {maps_.is_signed ? -1.0 : 0.0, 1};
    bar.label = fmt::format("share of each {}'s range", unit);
    parts.push_back(maps_.quantity);
  }
  return {options_.title.value_or(maps_.title), fmt::format("{}", fmt::join(parts, ", ")), bar};
}

Figure MapViews::figure() const {
  const std::span<const float> values = values_.values<const float>();
  const Statistics statistics = Statistics::of({values.begin(), values.end()});
  const auto factor = static_cast<float>(maps_.picture_factor);
  Figure figure{.values = maps_.layout ? values_ : convert(maps_.values, DType::kFloat32, factor),
                .summary = fmt::format("{}: {}", maps_.quantity, statistics.describe()),
                .notes = maps_.remarks.notes};
  if (options_.frames) note_misfit(*options_.frames, *maps_.layout, maps_.window, figure.notes);
  return figure;
}

}  // namespace headscope
