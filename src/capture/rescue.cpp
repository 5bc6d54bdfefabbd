#include "capture/rescue.h"

#include "core/fail.h"
#include "core/paths.h"
#include "store/arrays.h"
#include "store/spill_reference.h"

namespace headscope {
namespace {

/// A save writes all metrics again. So that this stays a share of a long capture, the next one
/// waits until the run has grown by one part in this many, or this many times as long has passed.
constexpr int kPatience = 20;

/// Means change in place, and would be ahead of their step counts after a kill.
bool is_copied(std::string_view name) {
  return name == arrays::kMetrics || name == arrays::kErrors ||
         name.starts_with(arrays::kMeanPrefix);
}

std::filesystem::path rescue_beside(std::filesystem::path spill) {
  return spill.replace_extension(".safetensors");
}

}  // namespace

void Rescue::save(const Run& run) {
  if (is_closed_ || !owns_files()) return;
  if (path_.empty() && !store_.has_room_for_copies()) {
    close();
    fail<FileError>("the disk of {} has no room to spare", in_quotes(store_.folder()));
  }
  const Clock::time_point start = Clock::now();
  if (run.records.size() < records_due_ && start < time_due_) return;
  Run light = run;
  for (auto& [key, record] : light.records) {
    for (const auto& [name, array] : std::exchange(record.arrays, {})) {
      if (is_copied(name)) {
        record.arrays[name] = array;
      } else {
        record.arrays[std::string(spill_reference::kPrefix) + name] = reference_to(*array);
      }
    }
  }
  path_ = rescue_beside(store_.spill()->path());
  save_run(light, path_);
  records_due_ = run.records.size() + run.records.size() / kPatience;
  time_due_ = start + kPatience * (Clock::now() - start);
}

void Rescue::close() {
  is_closed_ = true;
  if (!owns_files()) return;
  std::error_code ignored;
  if (!path_.empty()) std::filesystem::remove(path_, ignored);
  store_.spill()->remove_name();
}

bool Rescue::owns_files() const {
  return store_.spill() && !store_.spill()->is_inherited() && !store_.has_disk_budget();
}

std::shared_ptr<StoredTensor> Rescue::reference_to(const StoredTensor& array) {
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
  std::vector<std::string> leftovers;
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator(folder, error)) {
    if (entry.path().extension() != ".spill") continue;
    const auto bytes = static_cast<int64_t>(entry.file_size(error));
    if (error || bytes == 0) continue;
    const bool has_steps = std::filesystem::exists(rescue_beside(entry.path()), error);
    leftovers.push_back(fmt::format("{} ({}{})", utf8(entry.path().stem()), format_size(bytes),
                                    has_steps ? "" : ", no finished step"));
  }
  if (leftovers.empty()) return "";
  return fmt::format(
      "captures that were killed, or still run, have files in {}: {}; open one's .safetensors for "
      "its finished steps, or delete that and its .spill",
      in_quotes(folder), fmt::join(leftovers, ", "));
}

}  // namespace headscope
