#include "headscope/tracks.h"

#include <cmath>

#include "analysis/matcher.h"
#include "analysis/ranking.h"
#include "analysis/recompute.h"
#include "core/numbers.h"
#include "core/text.h"

namespace headscope {
namespace {

constexpr int64_t kMostTrackPoints = 100'000;
constexpr double kLeastGoodScore = 0.1;

/// Leaves each head one record with kept q and k.
void narrow_to_one_record(HeadSet& set) {
  require_kept(set);
  const auto has_qk = [](const Record& record, int head) {
    return contains(record.qk_heads, head);
  };
  if (!set.narrow(has_qk, "kept q and k"))
    fail("an imported map cannot be tracked; that needs q and k");
  const std::vector<int> steps = set.steps();
  const auto is_at_step = [&](const Record& record, int) {
    return record.site.step == steps[steps.size() / 2];
  };
  static_cast<void>(set.narrow(is_at_step, "q and k at that step"));

  const std::vector<const Record*>& records = set.heads().front().records;
  const int row = records.front()->row;
  if (records.size() > 1)
    set.add_note(fmt::format("this is the video of row {}; row= chooses another", row));
  static_cast<void>(
      set.narrow([&](const Record& record, int) { return record.row == row; }, "that row"));
}

/// So many of `count` places, spread evenly.
std::vector<int64_t> spread_over(int64_t count, int64_t most) {
  std::vector<int64_t> places(std::min(count, most));
  for (int64_t i = 0; i < std::ssize(places); ++i) {
    places[i] = (2 * i + 1) * count / (2 * std::ssize(places));
  }
  return places;
}

/// A head that looks at the same place in every frame always returns, so only movers count.
Tracks::HeadScore score_of(const Head& head, const TokenLayout& grid) {
  const Matcher matcher({&head}, grid);
  Tracks::HeadScore score{head.block, head.number};
  double trials = 0;
  const auto follow = [&](const GridPosition& from) {
    for (const int64_t frame : spread_over(grid.frames, 6)) {
      if (frame == from.frame) continue;
      const Match match = matcher.match(from, frame);
      const bool returns = matcher.leads_back(match, from);
      const bool stays = are_neighbours(match.peak, from);
      score.score += returns && !stays ? 1 : 0;
      score.returned += returns ? 1 : 0;
      score.stayed += stays ? 1 : 0;
      ++trials;
    }
  };
  for (const int64_t frame : spread_over(grid.frames, 2)) {
    for (const int64_t row : spread_over(grid.rows, 7)) {
      for (const int64_t column : spread_over(grid.columns, 7)) {
        follow({frame, row, column});
      }
    }
  }
  return {head.block, head.number, score.score / trials, score.returned / trials,
          score.stayed / trials};
}

std::array<int64_t, 2> frame_size_of(const TrackOptions& options, const TokenLayout& grid) {
  const int64_t side = grid.compression.pixels;
  const std::array own = {grid.columns * side, grid.rows * side};
  const std::array size = options.frame_size.value_or(own);
  if (std::ranges::min(size) < 1) fail("frame_size= is a width and a height, such as 768x512");
  return size;
}

void check_point(const TrackPoint& point, const Tracks& tracks) {
  if (point.frame < 0 || point.frame >= tracks.grid.frames) {
    fail("a point is in frame {}, and frames count the grid's, 0 to {}", point.frame,
         tracks.grid.frames - 1);
  }
  const auto [width, height] = tracks.frame_size;
  if (!(point.x >= 0 && point.x <= static_cast<double>(width) && point.y >= 0 &&
        point.y <= static_cast<double>(height))) {
    fail("the point x={}, y={} lies outside the frame of {}x{}; see frame_size=", point.x, point.y,
         width, height);
  }
}

/// A point keeps its place within its token.
void follow_point(const Matcher& matcher, int64_t index, Tracks& tracks) {
  const TrackPoint& point = tracks.queries[index];
  const TokenLayout& grid = tracks.grid;
  const double width =
      static_cast<double>(tracks.frame_size[0]) / static_cast<double>(grid.columns);
  const double height = static_cast<double>(tracks.frame_size[1]) / static_cast<double>(grid.rows);
  const GridPosition from{point.frame,
                          std::min(static_cast<int64_t>(point.y / height), grid.rows - 1),
                          std::min(static_cast<int64_t>(point.x / width), grid.columns - 1)};
  const Match itself{from, static_cast<double>(from.row), static_cast<double>(from.column), 1};
  for (int64_t frame = 0; frame < grid.frames; ++frame) {
    const bool is_own = frame == from.frame;
    const Match match = is_own ? itself : matcher.match(from, frame);
    const std::span<float> place = tracks.points.values<float>({index, frame});
    place[0] = static_cast<float>(point.x + (match.column - itself.column) * width);
    place[1] = static_cast<float>(point.y + (match.row - itself.row) * height);
    tracks.confidence.values<float>({index})[frame] = static_cast<float>(match.confidence);
    tracks.visible.values<float>({index})[frame] =
        is_own || matcher.leads_back(match, from) ? 1 : 0;
  }
}

std::vector<const Head*> choose_heads(const HeadSet& set, Tracks& tracks) {
  std::vector<const Head*> chosen;
  std::vector<std::string> names;
  for (const Tracks::HeadScore& one : std::span(tracks.heads).first(tracks.used)) {
    const auto is_it = [&](const Head& head) {
      return head.block == one.block && head.number == one.head;
    };
    chosen.push_back(&*std::ranges::find_if(set.heads(), is_it));
    names.push_back(fmt::format("{}:{}", one.block, one.head));
  }
  tracks.remarks.caption += excerpt(fmt::format(", by {}", fmt::join(names, " | ")));
  if (tracks.used < set.size() && tracks.heads.front().score < kLeastGoodScore) {
    tracks.remarks.notes.emplace_back(
        "no kept head follows a tenth of the points: little moves, or these heads do not track");
  }
  return chosen;
}

}  // namespace

TrackPoint parse_track_point(std::string_view text) {
  const std::string plain = normalize_typed(text);
  const std::vector<std::string_view> parts = split(plain, ", \t()[]");
  if (parts.size() == 3) {
    const std::optional<int> frame = parse_index(parts[0]);
    const auto [x, y] = std::pair(parse_decimal(parts[1]), parse_decimal(parts[2]));
    if (frame && x && y) return {*frame, *x, *y};
  }
  fail("cannot read the point '{}'; write frame,x,y, such as 0,120,80", excerpt(text));
}

Tracks track(const Run& run, const std::vector<TrackPoint>& points, const TrackOptions& options,
             const Selection& selection, const Execution& execution) {
  if (options.best < 1) fail("best={} would use no head; give at least 1", options.best);
  if (std::ssize(points) > kMostTrackPoints) {
    fail("{} points are over the limit of {}", points.size(), kMostTrackPoints);
  }
  HeadSet set(run, selection, {Stream::kVideoSelf, Stream::kSelf});
  if (!is_video_self_attention(set.site().stream)) {
    fail("tracks come from the video's self-attention, and not from {}",
         name_of(set.site().stream));
  }
  narrow_to_one_record(set);
  static_cast<void>(set.narrow_to_grid(Side::kKeys, "a track"));
  Tracks tracks{.queries = points, .grid = set.narrow_to_grid(Side::kQueries, "a track")};
  if (tracks.grid.frames < 2) fail("a track needs several frames, and the grid has one");
  tracks.frame_size = frame_size_of(options, tracks.grid);
  for (const TrackPoint& point : points) {
    check_point(point, tracks);
  }

  const NanHeads nan_heads = set.unranked_heads();
  tracks.remarks = set.remarks();
  if (const auto windows = set.windows(); !windows.empty()) tracks.window = windows.front();
  tracks.heads.resize(set.size());
  for_each_index(set.size(), part_of(execution, 0, 2), [&](int64_t index) {
    tracks.heads[index] = score_of(set.heads()[index], tracks.grid);
  });
  std::erase_if(tracks.heads, [&](const Tracks::HeadScore& one) {
    return nan_heads.contains(one.block, one.head);
  });
  std::ranges::stable_sort(tracks.heads, std::greater(), [](const Tracks::HeadScore& one) {
    return std::pair(one.score, one.returned);
  });
  // A head that stays in place is sure of itself, and would outvote one that follows.
  const auto is_good = [&](const Tracks::HeadScore& one) {
    return 2 * one.score >= tracks.heads.front().score;
  };
  tracks.used = static_cast<int>(
      std::min<int64_t>(options.best, std::ranges::count_if(tracks.heads, is_good)));

  const Matcher matcher(choose_heads(set, tracks), tracks.grid);
  const Shape shape = {std::ssize(points), tracks.grid.frames};
  tracks.points = Tensor(DType::kFloat32, {shape[0], shape[1], 2});
  tracks.confidence = Tensor(DType::kFloat32, shape);
  tracks.visible = Tensor(DType::kFloat32, shape);
  for_each_index(shape[0], part_of(execution, 1, 2),
                 [&](int64_t index) { follow_point(matcher, index, tracks); });
  return tracks;
}

Table Tracks::table() const {
  std::vector<std::vector<Cell>> cells;
  for (int64_t point = 0; point < std::ssize(queries); ++point) {
    for (int64_t frame = 0; frame < grid.frames; ++frame) {
      const std::span<const float> place = points.values<const float>({point, frame});
      cells.push_back({point, frame, double{place[0]}, double{place[1]},
                       static_cast<int64_t>(visible.values<const float>({point})[frame]),
                       double{confidence.values<const float>({point})[frame]}});
    }
  }
  return Table::of({"point", "frame", "x", "y", "visible", "confidence"}, cells);
}

Table Tracks::head_table() const {
  std::vector<std::vector<Cell>> cells;
  for (const HeadScore& one : heads) {
    cells.push_back({int64_t{one.block}, int64_t{one.head}, one.score, one.returned, one.stayed});
  }
  return with_block_names(Table::of({"block", "head", "score", "returned", "stayed"}, cells),
                          remarks.block_lists);
}

}  // namespace headscope
