#include "capture/checkpoint.h"

#include "core/fail.h"
#include "core/paths.h"
#include "store/arrays.h"
#include "store/columns.h"
#include "store/run_files.h"
#include "store/spill_reference.h"

namespace headscope {
namespace {

/// A save writes all metrics again. So that this stays a share of a long capture, the next one
/// waits until the run has grown by one part in this many, or this many times as long has passed.
constexpr int kPatience = 20;

/// Means change in place, and would be ahead of their step counts after a kill.
bool is_copied(std::string_view name) {
  return name == arrays::kMetrics || name == arrays::kErrors || columns::is_array(name) ||
         name.starts_with(arrays::kMeanPrefix);
}

std::filesystem::path checkpoint_beside(std::filesystem::path spill) {
  return spill.replace_extension(".safetensors");
}

}  // namespace

CaptureCheckpoint::~CaptureCheckpoint() {
  if (!is_kept_) close();
}

bool CaptureCheckpoint::is_due(const Run& run) const {
  if (is_closed_ || !owns_files()) return false;
  return run.records.size() >= records_due_ || Clock::now() >= time_due_;
}

void CaptureCheckpoint::save(Run run) {
  if (path_.empty() && !store_.has_room_for_copies()) {
    close();
    fail<FileError>("the disk of {} has no room to spare", in_quotes(store_.folder()));
  }
  const Clock::time_point start = Clock::now();
  for (auto& [key, record] : run.records) {
    for (const auto& [name, array] : std::exchange(record.arrays, {})) {
      if (is_copied(name)) {
        record.arrays[name] = array;
      } else {
        record.arrays[std::string(spill_reference::kPrefix) + name] = reference_to(*array);
      }
    }
  }
  store_.spill()->sync();  // After a power cut, the index must not point at what was never written.
  const std::filesystem::path path = checkpoint_beside(store_.spill()->path());
  AtomicFile index(path);
  write_run(run, index);
  index.commit();
  path_ = path;
  records_due_ = run.records.size() + run.records.size() / kPatience;
  time_due_ = start + kPatience * (Clock::now() - start);
}

void CaptureCheckpoint::keep(const Run& run) {
  if (!owns_files() || run.records.empty()) return;
  if (path_.empty() && !store_.has_room_for_copies()) close();
  if (is_closed_) {
    const std::filesystem::path path = checkpoint_beside(store_.spill()->path());
    save_run(run, path);
    path_ = path;
    is_kept_ = true;
    return;
  }
  const auto leave_behind = [&] {
    is_kept_ = !path_.empty();
    if (is_kept_) store_.spill()->leave_behind();
  };
  leave_behind();  // If this save fails, the last one is still of use.
  save(run);
  leave_behind();
}

std::optional<std::filesystem::path> CaptureCheckpoint::file() const {
  return path_.empty() || !owns_files() ? std::nullopt : std::optional(path_);
}

void CaptureCheckpoint::close() {
  is_closed_ = true;
  is_kept_ = false;
  if (!owns_files()) return;
  std::error_code ignored;
  if (!path_.empty()) std::filesystem::remove(std::exchange(path_, {}), ignored);
  store_.spill()->remove_name();
}

bool CaptureCheckpoint::owns_files() const {
  return store_.spill() && !store_.spill()->is_inherited() && !store_.has_disk_budget();
}

std::shared_ptr<StoredTensor> CaptureCheckpoint::reference_to(const StoredTensor& array) {
  std::shared_ptr<StoredTensor>& reference = references_[&array];
  if (!reference) {
    const std::optional<int64_t> spilled = array.spill_offset();
    const int64_t offset =
        spilled ? *spilled : store_.spill_copy(array.load()).spill_offset().value();
    reference = std::make_shared<StoredTensor>(spill_reference::encode(array, offset));
  }
  return reference;
}

std::string describe_leftovers(const std::filesystem::path& folder) {
  constexpr size_t kNameLength = std::string_view("capture-0123456789abcdef").size();
  constexpr size_t kListed = 5;
  std::map<std::string, int64_t> sizes;
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator(folder, error)) {
    const std::string name = utf8(entry.path().stem());
    const std::string extension = utf8(entry.path().extension());
    if (!name.starts_with("capture-") || name.size() != kNameLength) continue;
    if (extension != ".spill" && extension != ".safetensors") continue;
    const auto bytes = static_cast<int64_t>(entry.file_size(error));
    if (!error && bytes > 0) sizes[name] += bytes;
  }
  if (sizes.empty()) return "";
  int64_t total = 0;
  std::vector<std::string> listed;
  for (const auto& [name, bytes] : sizes) {
    total += bytes;
    if (listed.size() == kListed) continue;
    const bool has_steps =
        std::filesystem::exists(folder / path_from_utf8(name + ".safetensors"), error);
    listed.push_back(fmt::format("{} ({}{})", excerpt(name), format_size(bytes),
                                 has_steps ? "" : ", no finished step"));
  }
  if (sizes.size() > kListed) listed.push_back(fmt::format("and {} more", sizes.size() - kListed));
  return fmt::format(
      "captures that were killed or interrupted, or still run, take {} in {}: {}; open one's "
      ".safetensors for its steps, or delete that and its .spill",
      format_size(total), in_quotes(folder), fmt::join(listed, ", "));
}

}  // namespace headscope
