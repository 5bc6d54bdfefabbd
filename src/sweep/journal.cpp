#include "sweep/journal.h"

#include "core/fail.h"
#include "core/numbers.h"
#include "core/paths.h"

namespace headscope::sweeping {
namespace {

namespace fs = std::filesystem;

constexpr int kJournalVersion = 1;
constexpr std::string_view kPartMark = ".process";

/// A model whose grid was once unknown may have become known, and is the same model.
bool is_same_setting(const std::string& stored, std::string present) {
  const size_t grid = present.find("; grid ");
  if (stored != present && grid != std::string::npos) {
    present.erase(grid, present.find(';', grid + 1) - grid);
  }
  return stored == present;
}

/// JSON has null where a number is not finite.
double number_of(const Json& value) {
  return value.is_null() ? kNaN : value.get<double>();
}

Json entry_of(const Trial& trial, const Journal::Finished& finished) {
  return {{"heads", trial.heads},
          {"seed", trial.seed},
          {"forwards", finished.forwards},
          {"scores", finished.scores}};
}

Json entry_of(int64_t seed, const Journal::Plain& plain) {
  return {{"seed", seed}, {"forwards", plain.forwards}, {"plain", plain.sketch}};
}

}  // namespace

Journal::Journal(std::string setting, std::optional<fs::path> path, int process)
    : setting_(std::move(setting)), path_(std::move(path)) {
  if (!path_) return;
  check_output_path(*path_);
  std::vector<fs::path> files = parts();
  if (fs::exists(*path_)) files.insert(files.begin(), *path_);
  for (const fs::path& file : files) {
    merge(map_file(file).text(), in_quotes(file));
  }
  own_path_ = *path_;
  if (process > 0) own_path_ += fmt::format("{}{}", kPartMark, process);
  rewrite();
}

const Journal::Finished* Journal::find(const Trial& trial) const {
  const auto found = trials_.find({trial.heads, trial.seed});
  return found == trials_.end() ? nullptr : &found->second;
}

const Journal::Plain* Journal::find_plain(int64_t seed) const {
  const auto found = plains_.find(seed);
  return found == plains_.end() ? nullptr : &found->second;
}

void Journal::add(const Trial& trial, const Finished& finished) {
  append(entry_of(trial, finished));
}

void Journal::add_plain(int64_t seed, const Plain& plain) {
  append(entry_of(seed, plain));
}

std::string Journal::text() const {
  std::string lines = dump_json({{"headscope_sweep", kJournalVersion}, {"setting", setting_}});
  for (const auto& [seed, plain] : plains_) {
    lines += '\n' + dump_json(entry_of(seed, plain));
  }
  for (const auto& [key, finished] : trials_) {
    lines += '\n' + dump_json(entry_of({key.first, key.second}, finished));
  }
  return lines + '\n';
}

void Journal::merge(std::string_view text, const std::string& source) {
  const std::vector<std::string_view> lines = split(text, "\r\n");
  if (lines.empty()) return;
  check_header(lines.front(), source);
  for (size_t i = 1; i < lines.size(); ++i) {
    try {
      take(parse_json(lines[i]));
    } catch (const Json::exception&) {
      if (i + 1 == lines.size()) break;  // A kill can cut the last line; its trial runs again.
      fail<FileError>("line {} of {} is damaged; delete that line to keep the rest", i + 1, source);
    }
  }
  rewrite();
}

void Journal::remove_parts() const {
  std::error_code ignored;
  for (const fs::path& part : parts()) {
    fs::remove(part, ignored);
  }
}

std::vector<fs::path> Journal::parts() const {
  std::vector<fs::path> found;
  if (!path_) return found;
  const std::string start = utf8(path_->filename()).append(kPartMark);
  std::error_code ignored;
  for (const auto& entry : fs::directory_iterator(fs::absolute(*path_).parent_path(), ignored)) {
    const std::string name = utf8(entry.path().filename());
    std::string_view rest = name;
    if (remove_prefix(rest, start) && parse_index(rest)) found.push_back(entry.path());
  }
  sort_unique(found);
  return found;
}

void Journal::check_header(std::string_view line, const std::string& source) const {
  int version = 0;
  std::string setting;
  try {
    const Json header = parse_json(line);
    version = header.at("headscope_sweep").get<int>();
    if (version == kJournalVersion) setting = header.at("setting").get<std::string>();
  } catch (const Json::exception&) {
    fail("{} is not a sweep's journal, and is left as it is; give journal= another name", source);
  }
  if (version != kJournalVersion) {
    fail<FileError>("{} is a journal of format {}; upgrade Headscope to read it", source, version);
  }
  if (!is_same_setting(setting, setting_)) {
    fail("{} is of another sweep: '{}', and this is '{}'; give journal= another name", source,
         excerpt(setting, 200), excerpt(setting_, 200));
  }
}

void Journal::take(const Json& entry) {
  const auto seed = entry.at("seed").get<int64_t>();
  const int64_t forwards = entry.at("forwards").get<int>();
  if (entry.contains("plain")) {
    Plain plain{.forwards = forwards};
    std::ranges::transform(entry["plain"], std::back_inserter(plain.sketch), number_of);
    plains_.emplace(seed, plain);
    return;
  }
  Finished finished{.forwards = forwards};
  for (const auto& [name, value] : entry.at("scores").items()) {
    finished.scores[name] = number_of(value);
  }
  const std::pair key(entry.at("heads").get<std::string>(), seed);
  trials_.emplace(key, finished).first->second.scores.merge(finished.scores);
}

void Journal::append(const Json& entry) {
  const std::string line = dump_json(entry);
  take(parse_json(line));  // So that a resumed sweep has the very numbers of an unbroken one.
  if (!own_path_.empty()) append_to_file(own_path_, line + '\n');
}

void Journal::rewrite() {
  if (own_path_.empty()) return;
  AtomicFile file(own_path_);
  file.write(text());
  file.commit();
}

}  // namespace headscope::sweeping
