#include "headscope/report.h"

#include <climits>
#include <cmath>

#include "core/fail.h"
#include "core/not_captured.h"
#include "core/numbers.h"
#include "core/paths.h"
#include "figures/colour_scale.h"
#include "figures/embedded.h"
#include "figures/role_map.h"
#include "headscope/analysis.h"
#include "headscope/diagnosis.h"
#include "images/frames.h"
#include "report/parts.h"
#include "report/view.h"
#include "store/file.h"
#include "store/safetensors.h"

namespace headscope {
namespace {

using report::encode_table;
using report::View;

/// Of a stage's first evaluation.
std::optional<ContextWindow> first_window(const Run& run, int64_t stage) {
  for (const auto& [moment, trace] : run.traces) {
    if (moment.stage == stage) return trace.window;
  }
  return std::nullopt;
}

bool has_later_windows(const Run& run) {
  return std::ranges::any_of(run.traces, [&](const auto& entry) {
    return entry.second.window && entry.second.window != first_window(run, entry.first.stage);
  });
}

bool has_shifting_windows(const Run& run) {
  std::map<std::tuple<int, int, Pass>, std::optional<ContextWindow>> first;
  for (const auto& [moment, trace] : run.traces) {
    const std::tuple key(moment.stage, moment.evaluation, moment.pass);
    if (first.emplace(key, trace.window).first->second != trace.window) return true;
  }
  return false;
}

/// The pictures, and for each stage which of them goes with each latent frame.
Json encode_video(const Run& run, const Clip& clip) {
  Json pictures = Json::object();
  Json stages = Json::array();
  for (const Stage& stage : run.stages) {
    const std::optional<ContextWindow> window = first_window(run, std::ssize(stages));
    std::vector<std::string> names;
    for (int64_t latent = 0; stage.video && latent < stage.video->frames; ++latent) {
      const int64_t index = frame_for_latent(clip, latent, *stage.video, window);
      const std::string& name = names.emplace_back(std::to_string(index));
      if (pictures.contains(name)) continue;
      pictures[name] = report::encode_frame(read_opaque_frame(clip, index));
    }
    stages.push_back(names);
  }
  if (pictures.empty()) {
    fail<NotCaptured>("frames need a grid to lie under, and the run has none; capture with {}",
                      grid_to_add(run.records.rbegin()->second.queries));
  }
  return {{"pictures", pictures}, {"stages", stages}};
}

Json encode_facts(const Run& run) {
  Json facts = Json::array();
  for (const auto& [label, text] : run_facts(run)) {
    facts.push_back(Json::array({label, text}));
  }
  return facts;
}

Json encode_role_names() {
  Json roles = Json::array();
  for (size_t role = 0; role < kRoleNames.size(); ++role) {
    const auto [red, green, blue] = kRoleColours.at(role);
    roles.push_back({{"name", kRoleNames.at(role)},
                     {"colour", fmt::format("#{:02x}{:02x}{:02x}", red, green, blue)}});
  }
  return roles;
}

Json describe(const Run& run, const ReportOptions& options) {
  Json data = {{"title", options.title.empty() ? "Attention profile" : options.title},
               {"facts", encode_facts(run)},
               {"parts", report::encode_parts(options.parts)},
               {"roles", encode_role_names()},
               {"sample", run.sample ? Json(*run.sample) : Json()}};
  for (const char* name : {"viridis", "inferno", "coolwarm"}) {
    const ColourMap map(name);
    data["colours"][name] = base64(std::as_bytes(std::span(map.levels())));
  }
  if (options.against != nullptr) {
    data["against"] = {{"name", options.against_name}, {"facts", encode_facts(*options.against)}};
  }
  if (has_guidance(run)) {
    data["guidance"] = {{"findings", guidance_findings(run)},
                        {"summary", encode_table(guidance_summary(run))},
                        {"steps", encode_table(guidance_table(run))}};
  }
  std::vector<std::string> warnings = run.warnings;
  if (options.frames) {
    data["video"] = encode_video(run, *options.frames);
    if (const auto& grid = run.stages.back().video) {
      note_misfit(*options.frames, *grid, first_window(run, std::ssize(run.stages) - 1), warnings);
    }
    if (has_later_windows(run)) {
      warnings.emplace_back(
          "The video under the maps fits only each stage's first context window.");
    }
  }
  if (has_shifting_windows(run)) {
    warnings.emplace_back(
        "The context windows shift between steps, so maps mix parts of the clip.");
  }
  if (!run.complete) warnings.emplace_back("The run was interrupted: late blocks may lack a step.");
  if (options.against != nullptr && !options.against->complete) {
    warnings.emplace_back("Run B was interrupted: late blocks may lack a step.");
  }
  data["warnings"] = warnings;
  return data;
}

std::string make_page(const Json& data) {
  std::string text = dump_json(data);
  replace_all(text, "<", "\\u003c");  // No text from the run can then close its script element.
  std::string page(embedded::report_html());
  replace_all(page, "/*STYLE*/", embedded::report_css());
  replace_all(page, "/*SCRIPT*/", embedded::report_js());
  replace_all(page, "/*DATA*/", text);
  return page;
}

int64_t size_of(const std::vector<View>& views) {
  int64_t bytes = 0;
  for (const View& view : views) {
    bytes += std::ssize(dump_json(view.json));
  }
  return bytes;
}

/// Leaves out steps evenly until the metrics take at most half the room, if that can be done.
std::vector<View> make_views_within(const Run& run, const ReportOptions& options, int64_t room) {
  int steps = 0;
  for (const auto& [key, record] : run.records) {
    steps = std::max(steps, record.site.step);
  }
  for (int64_t stride = 1;; stride *= 2) {
    std::vector<View> views =
        report::make_views(run, options, static_cast<int>(std::min<int64_t>(stride, INT_MAX)));
    if (size_of(views) <= room / 2 || stride > steps) return views;
  }
}

void check_choices(const std::vector<View>& views, const Targets& targets, bool compares) {
  for (const Targets::Entry& entry : targets.entries()) {
    const auto holds_it = [&](const View& view) {
      return std::ranges::any_of(view.leaders, [&](const BlockHead& head) {
        return entry.blocks.contains(head.first) && entry.heads.contains(head.second);
      });
    };
    if (std::ranges::any_of(views, holds_it)) continue;
    fail<NotCaptured>(
        "the run has no head '{}'; choose from {}:{} (capture's blocks= and heads= record more)",
        excerpt(entry.text), format_indices(views.front().table.blocks),
        format_indices(views.front().table.heads));
  }
  const auto has_other = [](const View& view) {
    return std::ranges::any_of(view.json["metrics"],
                               [](const Json& one) { return one.contains("against"); });
  };
  if (compares && std::ranges::none_of(views, has_other)) {
    fail("the two runs share no head of the same stream and pass, so there is nothing to compare");
  }
}

}  // namespace

void write_report(const Run& run, const std::filesystem::path& path, const ReportOptions& options,
                  const Execution& execution) {
  if (run.records.empty()) fail("the run holds no records, so there is nothing to report");
  check_output_path(path);
  if (existing_metadata(path)) {
    fail("{} is a run or tensor file; give the report a name ending in .html", in_quotes(path));
  }
  if (contains(std::array{".png", ".jpg", ".jpeg", ".svg"}, extension_of(path))) {
    fail("{} names a picture; give the report a name ending in .html", in_quotes(path));
  }
  const Targets targets = Targets(options.targets).numbered(run.block_lists);
  const int64_t limit = parse_size(options.max_size);
  Json data = describe(run, options);
  data["tracks"] = report::encode_tracks(run, options, {.threads = execution.threads});
  constexpr int64_t kSlack = 4096;  // For keys, and for the reasons why maps are absent.
  int64_t room = limit - std::ssize(make_page(data)) - kSlack;
  std::vector<View> views = make_views_within(run, options, room);
  check_choices(views, targets, options.against != nullptr);
  room -= size_of(views);
  if (room < 0) {
    fail("the report needs {} with no maps and one step; raise max_size={}",
         format_size(limit - room), options.max_size);
  }
  report::add_maps(run, views, targets, room, execution);
  for (View& view : views) {
    data["views"].push_back(std::move(view.json));
  }
  AtomicFile file(path);
  file.write(make_page(data));
  file.commit();
}

}  // namespace headscope
