// What a run holds and what made it, in words.
#include <set>
#include <sstream>
#include <tuple>

#include "analysis/non_finite.h"
#include "core/fail.h"
#include "core/text.h"
#include "headscope/analysis.h"
#include "headscope/diagnosis.h"
#include "headscope/selectors.h"
#include "store/arrays.h"
#include "store/run_format.h"

namespace headscope {
namespace {

/// The rest of a damaged run is still told.
std::vector<int> readable_output_heads(const Record& record) {
  try {
    return arrays::output_heads(record);
  } catch (const FileError&) {
    return {};
  }
}

/// The records of one stage, stream and pass.
class Group {
 public:
  void add(const Record& record, std::set<const StoredTensor*>& counted) {
    blocks_.insert(record.site.block);
    heads_.insert(record.heads.begin(), record.heads.end());
    steps_.insert(record.site.step);
    evaluations_ = std::max<int64_t>(evaluations_, record.site.evaluation + int64_t{1});
    rows_ = std::max<int64_t>(rows_, record.row + int64_t{1});
    sizes_.insert(fmt::format("{}x{}", record.queries, record.keys));
    for (const int head : record.qk_heads) {
      kept_.emplace(record.site.block, head);
    }
    for (const int head : readable_output_heads(record)) {
      kept_.emplace(record.site.block, head);
    }
    if (record.find(arrays::kKeyMap) != nullptr) maps_ = "steps";
    if (record.find(std::string(arrays::kMeanPrefix) + arrays::kKeyMap) != nullptr) maps_ = "mean";
    for (const auto& [name, array] : record.arrays) {
      if (counted.insert(array.get()).second) bytes_ += array->byte_size();
    }
  }

  void append_cells(std::vector<Cell>& cells) const {
    for (const std::set<int>* numbers : {&blocks_, &heads_, &steps_}) {
      cells.emplace_back(format_indices({numbers->begin(), numbers->end()}));
    }
    cells.insert(cells.end(), {evaluations_, rows_, fmt::format("{}", fmt::join(sizes_, " ")),
                               maps_, int64_t{std::ssize(kept_)}, format_size(bytes_)});
  }

 private:
  std::set<int> blocks_;
  std::set<int> heads_;
  std::set<int> steps_;
  int64_t evaluations_ = 0;
  int64_t rows_ = 0;
  std::set<std::string> sizes_;
  std::set<BlockHead> kept_;
  std::string maps_ = "none";
  int64_t bytes_ = 0;
};

std::string text_at(const Json& object, const char* key) {
  const auto found = object.find(key);
  return found != object.end() && found->is_string() ? found->get<std::string>() : "";
}

/// "name value" for each entry of `info[key]` that has a plain value.
std::string list_entries(const Json& info, const char* key, std::string_view between) {
  std::vector<std::string> entries;
  const Json object = info.value(key, Json::object());
  for (const auto& [name, value] : object.items()) {
    const std::string text = value.is_string() ? value.get<std::string>() : dump_json(value);
    const bool says_nothing = value.is_null() || text.empty() || text == "all";
    if (!says_nothing) entries.push_back(fmt::format("{}{}{}", name, between, excerpt(text)));
  }
  return fmt::format("{}", fmt::join(entries, ", "));
}

std::string describe_stage(const Stage& stage) {
  std::string text = stage.video ? "grid " + stage.video->describe() : "no grid";
  if (!stage.model.empty()) text = fmt::format("{}, {}", stage.model, text);
  if (stage.audio) text += fmt::format(", {} audio tokens", stage.audio->tokens());
  for (const auto& [stream, sides] : stage.segments) {
    if (sides.keys.empty()) continue;
    text += fmt::format("; keys of {}: {}", name_of(stream), describe_segments(sides.keys));
  }
  return text;
}

/// Empty unless some block's number differs from the model's own.
std::string describe_block_lists(const BlockLists& lists) {
  std::vector<int> ends;
  for (const BlockList& list : lists) {
    ends.insert(ends.end(), {list.first, list.first + list.count - 1});
  }
  return describe_blocks(lists, ends);
}

/// Empty if no head is NaN.
std::string describe_nan(const Run& run) {
  try {
    const NanHeads found = NanHeads::in(run);
    return found.empty() ? "" : found.describe();
  } catch (const FileError& error) {
    return fmt::format("unknown: {}", error.what());  // The rest of a damaged run is still told.
  }
}

std::string describe_as_json(const Run& run) {
  std::ostringstream contents;
  write_table(contents_table(run), TableFormat::kJson, contents);
  Json description = parse_json(run.info);
  description.update({{"format", kRunFormatVersion},
                      {"complete", run.complete},
                      {"sample", run.sample ? Json(*run.sample) : Json()},
                      {"stages", run_format::stages_to_json(run.stages)},
                      {"warnings", run.warnings},
                      {"guidance_findings", guidance_findings(run)},
                      {"contents", parse_json(contents.str())}});
  if (const std::string nan = describe_nan(run); !nan.empty()) description["nan"] = nan;
  if (const auto names = run.columns(); !names.empty()) description["columns"] = names;
  if (!run.block_lists.empty()) {
    description["block_lists"] = run_format::block_lists_to_json(run.block_lists);
  }
  return dump_json(description, 2) + "\n";
}

}  // namespace

Table contents_table(const Run& run) {
  std::map<std::tuple<int, Stream, Pass>, Group> groups;
  std::set<const StoredTensor*> counted;
  for (const auto& [key, record] : run.records) {
    groups[{record.site.stage, record.site.stream, record.site.pass}].add(record, counted);
  }
  std::vector<std::vector<Cell>> rows;
  for (const auto& [key, group] : groups) {
    const auto& [stage, stream, pass] = key;
    rows.push_back({int64_t{stage}, std::string(name_of(stream)), std::string(name_of(pass))});
    group.append_cells(rows.back());
  }
  return Table::of({"stage", "stream", "pass", "blocks", "heads", "steps", "evaluations", "rows",
                    "tokens", "maps", "kept_heads", "size"},
                   rows);
}

Table kept_table(const Run& run) {
  std::map<std::tuple<int, Stream, Pass, int>, std::array<std::vector<int>, 3>> groups;
  for (const auto& [key, record] : run.records) {
    if (record.qk_heads.empty()) continue;
    const Site& site = record.site;
    auto& [steps, with_qk, with_v] = groups[{site.stage, site.stream, site.pass, site.block}];
    steps.push_back(site.step);
    with_qk.insert(with_qk.end(), record.qk_heads.begin(), record.qk_heads.end());
    with_v.insert(with_v.end(), record.v_heads.begin(), record.v_heads.end());
  }
  std::vector<std::vector<Cell>> rows;
  for (const auto& [key, lists] : groups) {
    const auto& [stage, stream, pass, block] = key;
    rows.push_back(
        {int64_t{stage}, std::string(name_of(stream)), std::string(name_of(pass)), int64_t{block}});
    for (const std::vector<int>& list : lists) {
      Cell& cell = rows.back().emplace_back();
      if (!list.empty()) cell = format_indices(list);
    }
  }
  return Table::of({"stage", "stream", "pass", "block", "steps", "q_and_k", "v"}, rows);
}

std::vector<std::pair<std::string, std::string>> run_facts(const Run& run) {
  const Json info = parse_json(run.info);
  std::vector<std::pair<std::string, std::string>> facts;
  const Json model = info.value("model", Json::object());
  facts.emplace_back("model", text_at(model, "name"));
  facts.emplace_back("weights", text_at(model, "source"));
  facts.emplace_back("blocks", describe_block_lists(run.block_lists));
  facts.emplace_back("note", text_at(info, "note"));
  for (const std::string label : {"edit", "hook", "backend", "engine"}) {
    for (const Json& line : info.value(label + "s", Json::array())) {
      if (line.is_string()) facts.emplace_back(label, line.get<std::string>());
    }
  }
  facts.emplace_back("versions", list_entries(info, "versions", " "));
  facts.emplace_back("settings", list_entries(info, "settings", "="));
  facts.emplace_back("profile",
                     run.sample ? fmt::format("sampled, {} queries a head", *run.sample) : "exact");
  if (!run.complete) {
    facts.emplace_back("state", "interrupted; it holds what was recorded until then");
  }
  facts.emplace_back("columns", fmt::format("{}", fmt::join(run.columns(), ", ")));
  facts.emplace_back("NaN", describe_nan(run));
  for (size_t stage = 0; stage < run.stages.size(); ++stage) {
    facts.emplace_back(fmt::format("stage {}", stage), describe_stage(run.stages[stage]));
  }
  std::erase_if(facts, [](const auto& fact) { return fact.second.empty(); });
  return facts;
}

std::string describe_run(const Run& run, TableFormat format) {
  if (format == TableFormat::kJson) return describe_as_json(run);
  constexpr size_t kLongestLine = 400;
  std::ostringstream out;
  if (format == TableFormat::kText) {
    for (const auto& [label, text] : run_facts(run)) {
      out << fmt::format("{:<10}{}\n", label, excerpt(text, kLongestLine));
    }
    for (const std::string& warning : run.warnings) {
      out << fmt::format("{:<10}{}\n", "warning", excerpt(warning, kLongestLine));
    }
    out << '\n';
  }
  write_table(contents_table(run), format, out);
  if (format == TableFormat::kText && has_guidance(run)) {
    out << "\nGuidance, as sizes beside the prediction; `headscope guidance` lists each step\n";
    write_table(guidance_summary(run), format, out);
    for (const std::string& finding : guidance_findings(run)) {
      out << excerpt(finding, kLongestLine) << '\n';
    }
  }
  return out.str();
}

}  // namespace headscope
