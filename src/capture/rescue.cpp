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

}  // namespace

void Rescue::save(const Run& run) {
  if (is_closed_ || !store_.spill()) return;
  if (store_.has_disk_budget()) return close();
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
  path_ = std::filesystem::path(store_.spill()->path()).replace_extension(".safetensors");
  save_run(light, path_);
  records_due_ = run.records.size() + run.records.size() / kPatience;
  time_due_ = start + kPatience * (Clock::now() - start);
}

void Rescue::close() {
  is_closed_ = true;
  std::error_code ignored;
  if (!path_.empty()) std::filesystem::remove(path_, ignored);
  if (store_.spill()) store_.spill()->remove_name();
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
  int64_t bytes = 0;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(folder, ignored)) {
    if (entry.path().extension() != ".spill") continue;
    bytes += std::max<int64_t>(static_cast<int64_t>(entry.file_size(ignored)), 0);
  }
  if (bytes == 0) return "";
  return fmt::format(
      "captures that were killed, or still run, have {} in {}; open a capture-*.safetensors there "
      "for its finished steps, or delete it and its .spill",
      format_size(bytes), in_quotes(folder));
}

}  // namespace headscope
