#include "headscope/roles.h"

#include "analysis/ranking.h"
#include "analysis/window_test.h"
#include "core/choice.h"

namespace headscope {
namespace {

double& excess_for(Excesses& excesses, Role role) {
  return excesses.at(static_cast<size_t>(role));
}

/// How many ordered pairs of `size` places in a line lie `offset` apart.
double pairs_apart(int64_t size, int64_t offset) {
  return static_cast<double>(std::max<int64_t>(size - std::abs(offset), 0));
}

/// The metrics of uniform attention on a grid, and how far a head is from them.
class UniformBaseline {
 public:
  explicit UniformBaseline(const TokenLayout& layout) : layout_(layout) {
    const auto places = static_cast<double>(layout.frame_tokens());
    for (int64_t down = 1 - layout.rows; down < layout.rows; ++down) {
      for (int64_t across = 1 - layout.columns; across < layout.columns; ++across) {
        const double pairs = pairs_apart(layout.rows, down) * pairs_apart(layout.columns, across);
        mean_distance_ += pairs * std::hypot(down, across) / (places * places);
        if (std::abs(down) <= 1 && std::abs(across) <= 1) neighbours_ += pairs / places;
      }
    }
  }

  [[nodiscard]] Excesses excesses(const Head& head) const {
    const auto extra = static_cast<double>(layout_.extra_before + layout_.extra_after);
    return {spatial(head), temporal(head), excess(head.metric(kSink), 2),
            extra > 0 ? excess(head.metric(kExtra), extra) : kNaN};
  }

 private:
  /// Of a share of attention that falls on so many keys.
  [[nodiscard]] double excess(double share, double keys) const {
    const double uniform = keys / static_cast<double>(layout_.tokens());
    return uniform < 1 ? (share - uniform) / (1 - uniform) : kNaN;
  }

  [[nodiscard]] double spatial(const Head& head) const {
    if (layout_.frames > 1) {
      return excess(head.metric(kSpatial), static_cast<double>(layout_.frame_tokens()));
    }
    // In an image every key is in the query's own frame, so nearness must tell.
    return head.metric(kSpatial) * (1 - head.metric(kSpatialDistMean) / mean_distance_);
  }

  [[nodiscard]] double temporal(const Head& head) const {
    const auto others = static_cast<double>(layout_.frames - 1);
    if (others == 0) return kNaN;
    if (const double tube = head.metric(kTube); !std::isnan(tube)) {
      return excess(tube, others * neighbours_);
    }
    return excess(head.metric(kTemporal), others * static_cast<double>(layout_.frame_tokens()));
  }

  TokenLayout layout_;
  double mean_distance_ = 0;
  double neighbours_ = 0;  ///< Within one row and column of a place, itself included.
};

std::optional<Role> role_of(Excesses excesses, double threshold) {
  if (std::ranges::all_of(excesses, [](double one) { return std::isnan(one); })) return {};
  Role best = Role::kDiffuse;
  double highest = threshold;
  for (size_t i = excesses.size(); i-- > 0;) {
    if (!(excesses.at(i) >= highest)) continue;
    best = static_cast<Role>(i);
    highest = excesses.at(i);
  }
  // A sink, such as a class token, is often an extra token too.
  const double sink = excess_for(excesses, Role::kSink);
  const bool is_mostly_sink = sink >= threshold && sink >= highest / 2;
  return best == Role::kConditioning && is_mostly_sink ? Role::kSink : best;
}

Roles::Row label(const Head& head, const UniformBaseline& baseline, double threshold) {
  Roles::Row row{.block = head.block, .head = head.number, .excesses = baseline.excesses(head)};
  row.role = role_of(row.excesses, threshold);
  const std::vector<int> steps = head.steps();
  const auto agrees = [&](int step) {
    return role_of(baseline.excesses(head.at_step(step)), threshold) == row.role;
  };
  const auto agreeing = static_cast<double>(std::ranges::count_if(steps, agrees));
  row.stability = row.role ? agreeing / static_cast<double>(steps.size()) : kNaN;
  return row;
}

void sort_by_role(std::vector<Roles::Row>& rows) {
  rank_heads(rows, [](const Roles::Row& row) {
    const bool has_excess = row.role && row.role != Role::kDiffuse;
    return has_excess ? row.excesses.at(static_cast<size_t>(*row.role)) : 0;
  });
  std::stable_sort(rows.begin(), rows.end(), [](const Roles::Row& a, const Roles::Row& b) {
    return a.role && (!b.role || *a.role < *b.role);
  });
}

std::vector<Cell> cells_of(const Roles::Row& row) {
  std::vector<Cell> cells = {int64_t{row.block}, int64_t{row.head}, {}, row.stability};
  if (row.role) cells[2] = std::string(kRoleNames.at(static_cast<size_t>(*row.role)));
  cells.insert(cells.end(), row.excesses.begin(), row.excesses.end());
  const WindowErrors errors = row.errors.value_or(WindowErrors{kNaN, kNaN});
  cells.insert(cells.end(), {errors.spatial, errors.temporal, {}});
  if (!std::isnan(errors.spatial + errors.temporal)) {
    cells.back() = errors.spatial <= errors.temporal ? "spatial" : "temporal";
  }
  return cells;
}

}  // namespace

Table Roles::table(std::optional<int> top) const {
  std::vector<std::vector<Cell>> cells;
  for (const Row& row : rows) {
    if (!only || row.role == only) cells.push_back(cells_of(row));
  }
  cells.resize(top_count(top, std::ssize(cells)));
  const Table table =
      Table::of({"block", "head", "role", "stability", "spatial", "temporal", "sink",
                 "conditioning", "spatial_error", "temporal_error", "window"},
                cells);
  return with_block_names(table, remarks.block_lists);
}

std::string Roles::counts() const {
  std::vector<std::string> parts;
  for (size_t i = 0; i < kRoleNames.size(); ++i) {
    const auto has_it = [&](const Row& row) { return row.role == static_cast<Role>(i); };
    if (const auto count = std::ranges::count_if(rows, has_it)) {
      parts.push_back(fmt::format("{} {}", count, kRoleNames.at(i)));
    }
  }
  return fmt::format("{}", fmt::join(parts, ", "));
}

Roles find_roles(const Run& run, const RoleOptions& options, const Selection& selection,
                 const Execution& execution) {
  if (!(options.threshold > 0 && options.threshold <= 1)) {
    fail("threshold={} must be above 0 and at most 1", options.threshold);
  }
  if (options.window_queries < 0) {
    fail("window_queries={} is negative; give 0 for no test", options.window_queries);
  }
  Roles roles;
  if (options.only) {
    const std::string name =
        parse_choice("only", *options.only, {kRoleNames.begin(), kRoleNames.end()});
    roles.only = static_cast<Role>(index_of(kRoleNames, name).value());
  }
  HeadSet set(run, selection, {Stream::kVideoSelf, Stream::kSelf});
  if (!is_self_attention(set.site().stream) || has_audio_queries(set.site().stream)) {
    fail("roles are those of the video's self-attention, and these heads are of {}",
         name_of(set.site().stream));
  }
  const TokenLayout layout = set.narrow_to_grid(Side::kKeys, "a role");
  const NanHeads unranked = set.unranked_heads();
  set.require_metric(kSpatial);

  const UniformBaseline baseline(layout);
  roles.rows.resize(set.size());
  for_each_index(set.size(), execution, [&](int64_t i) {
    const Head& head = set.heads()[i];
    roles.rows[i] = label(head, baseline, options.threshold);
    if (unranked.contains(head.block, head.number)) return;
    roles.rows[i].errors = window_errors(head, layout, options.window_queries);
  });
  sort_by_role(roles.rows);
  roles.remarks = set.remarks();
  const auto has_tube = [](const Head& head) { return !std::isnan(head.metric(kTube)); };
  if (std::ranges::none_of(set.heads(), has_tube)) {
    roles.remarks.notes.emplace_back(
        "the run lacks tube, so any attention on other frames counts as temporal");
  }
  return roles;
}

}  // namespace headscope
